// What the admission policy is told, and the text in which agent/admission/policy.yaml reads it.
//
// At each request the API server pays for every key of the parameter and every byte of its data, but not for
// the length of an annotation. So the entries stand in a few annotations, with one line for each place:
//   "\nPLACE:|RELEASE: ENTRY ENTRY |RELEASE: ENTRY "
// A place is a namespace, which holds its own Namespace too, or is empty for the cluster. Its last character
// picks the annotation. RELEASE is NAME in the release's own namespace, and NAMESPACE/NAME elsewhere.
// Where its marks name another namespace than its records', RELEASE goes by the marks, except for the entries
// on records.
//
// To search a text, CEL counts all its characters. So while there is room, a long annotation has an index,
// with only the "\nPLACE:" of each line, and a request in another place searches no more than that.
#pragma once

#include <cstddef>

#include "agent/model/object.h"

namespace belay::core {

// The most important first. An entry is the letter and its subject.
enum class PolicyRule : std::uint8_t {
  kAllow,      // aSECONDS    the release's marked data, if created by this Unix time, may be deleted
  kStoredIn,   // sNAMESPACE  the release whose marks these are has its records there
  kRefused,    // uUSER       this user may delete neither its marked objects nor its records
  kRecords,    // r           its records may not be uninstalled
  kNamespace,  // n           this Namespace may not be deleted
  kPass,       // pUID        this one object may be deleted
  kTracked,    // tID         no delete-only hook whose tracking annotation names ID may be created
  kLabelled,   // lID         the same, for an instance label
  kHook,       // hKIND/NAME  this delete-only hook may not be created; NAME may be a generateName and *
  kData,       // dKIND/NAME  this object may not be deleted; or d and the start of its UID,
  // which covers a claim's volume too
  kSpareData,  // The same, for an object that is yet to take the name. Its absence is no gap.
};

struct PolicyEntry {
  PolicyRule rule = PolicyRule::kData;
  std::string place;
  std::string subject;

  auto operator<=>(const PolicyEntry&) const = default;
};

using PolicyEntries = std::map<ReleaseKey, std::vector<PolicyEntry>>;  // Each in order of importance.
using PolicyParameter = std::map<std::string, std::string>;            // Annotations.

inline constexpr const char* kEntriesAnnotation = "belay.dev/entries.";
inline constexpr const char* kPlacesAnnotation = "belay.dev/places.";
inline constexpr std::size_t kUidPrefix = 8;
// The time in the kAllow entry of a release whose data is not guarded. Only this one outranks `keep`.
inline constexpr Time kForever{Seconds{99'999'999'999}};
// An object's annotations may take 256 KiB. The agent leaves room for the permits given in its absence.
inline constexpr std::size_t kMaxParameterBytes = 254 << 10;
inline constexpr std::size_t kPlannedParameterBytes = 240 << 10;

// What the admission policy should have been told, and was not.
struct PolicyGaps {
  std::map<ReleaseKey, int> left_out;  // How many entries did not fit.
  std::string write_error;
};

const std::string& PlaceOf(const ObjectRef& ref);
PolicyEntry EntryFor(PolicyRule rule, const ObjectRef& ref);
PolicyEntry RefusedEntry(const ReleaseKey& key, std::string user);
PolicyEntry AllowEntry(const ReleaseKey& key, Time until);

// Null unless `entries` are those of a release whose marks name another namespace, which is then its place.
const PolicyEntry* FindStoredIn(const std::vector<PolicyEntry>& entries);

// Past `bytes`, each namespace has an equal share, each release an equal share of its namespace's, and what
// one does not need goes to the others. An entry that no object could match is dropped.
PolicyParameter Encode(const PolicyEntries& entries, std::size_t bytes, std::map<ReleaseKey, int>& left_out);
PolicyEntries Decode(const PolicyParameter& parameter);

// Whether the admission policy might refuse `user`'s deletion of `object`. Errs towards true. A record counts
// as deleted with no propagation policy.
bool PolicyMayRefuse(const PolicyParameter& parameter, const LiveObject& object, const std::string& user);

}  // namespace belay::core

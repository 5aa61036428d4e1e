#include "adapters/sveltos/objects.h"

#include "agent/model/containers.h"

namespace belay::adapters::sveltos {
namespace {

// The field manager of the addon-controller's writes, which is its program's name. Helm's own is "Helm".
constexpr std::string_view kManager = "manager";

// In rising order.
enum class Match : std::uint8_t { kNo, kMaybe, kYes };

// A template may render to any text that has its plain beginning and end.
Match Renders(const std::string& pattern, const std::string& text) {
  const std::size_t open = pattern.find("{{");
  if (open == std::string::npos) return pattern == text ? Match::kYes : Match::kNo;
  const std::size_t close = pattern.rfind("}}");
  if (close == std::string::npos || pattern.find_first_of(" \n") < open ||
      pattern.find_first_of(" \n", close) != std::string::npos) {
    return Match::kMaybe;
  }
  return text.starts_with(pattern.substr(0, open)) && text.ends_with(pattern.substr(close + 2))
             ? Match::kMaybe
             : Match::kNo;
}

struct Entry {
  Match match = Match::kNo;
  const Chart* chart = nullptr;
};

// Of several that match alike, one that installs.
Entry FindChart(const Spec& spec, const ReleaseKey& key) {
  Entry best;
  for (const Chart& chart : spec.charts) {
    const Match match = std::min(Renders(chart.release.ns, key.ns), Renders(chart.release.name, key.name));
    if (match > best.match || (match == best.match && !chart.uninstall)) best = {match, &chart};
  }
  return best;
}

bool Meets(const Cluster& cluster, const Requirement& term) {
  const std::string* label = FindOrNull(cluster.labels, term.key);
  const bool has = label != nullptr && (term.values.empty() || Contains(term.values, *label));
  return has != term.negated;
}

class Reader {
 public:
  Reader(const Release& release, const Management& management) : release_(release), all_(management) {}

  Desired Read() && {
    if (!FindOwner()) return {};
    profile_ = FindOrNull(Profiles(kind_), name_);
    desired_.source = Source(kind_, name_);
    // Sveltos has no Lease, so a restart shows only in the outcome of its next attempt.
    const Revision* newest = release_.Newest();
    if (summary_ != nullptr && newest != nullptr && newest->record.manager == kManager)
      desired_.writer = {.wrote = newest->record.resource_version, .failed = summary_->failed};

    if (all_.cluster == nullptr || all_.cluster->terminating)
      return Say(Intent::kUnknown, ToString(all_.id) + " is gone or going");
    if (all_.cluster->paused) return Say(Intent::kPaused, ToString(all_.id) + " is paused");
    for (const Spec* spec : {profile_ ? &profile_->spec : nullptr, summary_ ? &summary_->spec : nullptr}) {
      if (spec != nullptr && !spec->fault.empty()) return Say(Intent::kUnknown, spec->fault);
      if (spec != nullptr && !spec->pause.empty()) return Say(Intent::kPaused, "it has " + spec->pause);
    }
    if (profile_ == nullptr || profile_->spec.terminating) return Withdrawn("its profile is deleted");
    const Match selected = Selects(Profiles(kind_), name_);
    if (selected == Match::kNo) return Withdrawn("its profile no longer selects the cluster");
    if (selected == Match::kMaybe)
      return UnlessInherited(Intent::kUnknown, "a Set has dropped the cluster, as it does in an outage");
    return release_.tracking ? FromRefs() : FromCharts();
  }

 private:
  // From the summary that manages the release, or else from the journal: Sveltos can drop a chart's entry
  // before it uninstalls the chart.
  bool FindOwner() {
    if (const std::optional<Tracking>& tracking = release_.tracking) {
      summary_ = FindOrNull(all_.summaries, tracking->source.ref.name);
      kind_ = tracking->id.substr(0, tracking->id.find('/'));
      name_ = tracking->id.substr(tracking->id.find('/') + 1);
      return true;
    }
    std::map<std::string, std::string> memo;
    if (release_.binding && release_.binding->engine == kEngine) memo = release_.binding->memo;
    for (const auto& [name, summary] : all_.summaries) {
      const bool outranked = IsManaged() && !summary_->spec.terminating;
      if (summary.managing.contains(release_.key) ? !outranked
                                                  : summary_ == nullptr && summary.uid == memo["summary"])
        summary_ = &summary;
    }
    kind_ = summary_ == nullptr ? memo["kind"] : summary_->profile_kind;
    name_ = summary_ == nullptr ? memo["name"] : summary_->profile_name;
    if (summary_ != nullptr) desired_.memo = {{"summary", summary_->uid}, {"kind", kind_}, {"name", name_}};
    return summary_ != nullptr || !name_.empty();
  }

  bool IsManaged() const { return summary_ != nullptr && summary_->managing.contains(release_.key); }

  const std::map<std::string, Profile>& Profiles(const std::string& kind) const {
    return kind == "Profile" ? all_.profiles : all_.cluster_profiles;
  }

  std::string Source(const std::string& kind, const std::string& name) const {
    return fmt::format("{} {}{}", kind, kind == "Profile" ? all_.id.ns + "/" : "", name);
  }

  // Worked out from labels, since Sveltos's own list also drops a cluster that is not ready.
  Match Selects(const std::map<std::string, Profile>& profiles, const std::string& name) const {
    std::set<std::string> seen;
    return Selects(profiles, name, seen);
  }

  Match Selects(const std::map<std::string, Profile>& profiles, const std::string& name,
                std::set<std::string>& seen) const {
    const Profile& profile = profiles.at(name);
    if (profile.spec.terminating || !seen.insert(name).second) return Match::kNo;
    const auto meets = [&](const Requirement& term) { return Meets(*all_.cluster, term); };
    if (profile.named.contains(all_.id) || (profile.has_sets && profile.matching.contains(all_.id)) ||
        (!profile.selector.empty() && std::ranges::all_of(profile.selector, meets))) {
      return Match::kYes;
    }
    Match match = profile.has_sets ? Match::kMaybe : Match::kNo;
    for (const auto& [other, dependant] : profiles) {
      if (Contains(dependant.depends_on, name)) match = std::max(match, Selects(profiles, other, seen));
    }
    return match;
  }

  Desired FromRefs() {
    const bool frozen = summary_ != nullptr && profile_->spec.one_time;
    if (!(frozen ? summary_->spec : profile_->spec).has_refs)
      return Dropped("its profile no longer has policyRefs or kustomizationRefs");
    desired_.failing = summary_ != nullptr && summary_->resources.failing;
    return Say(Intent::kWanted, "");
  }

  Desired FromCharts() {
    // A OneTime profile's later edits never reach the cluster.
    const bool frozen = summary_ != nullptr && profile_->spec.one_time;
    const Entry entry = FindChart(frozen ? summary_->spec : profile_->spec, release_.key);
    if (entry.match == Match::kNo) return Dropped("its profile no longer lists it");
    if (entry.match == Match::kMaybe && !IsManaged()) {
      return UnlessInherited(Intent::kUnknown,
                             "a templated name in its profile may have rendered differently");
    }
    if (!entry.chart->uninstall) {
      if (entry.match == Match::kYes) desired_.version = entry.chart->version;
      desired_.working = summary_ != nullptr && summary_->working;
      desired_.gave_up = summary_ != nullptr && summary_->gave_up;
      desired_.failing = summary_ != nullptr && summary_->failing;
      return Say(Intent::kWanted, "");
    }
    const std::string why = "its helmChartAction is Uninstall";
    return summary_ == nullptr ? Dropped(why) : Say(Intent::kUnwanted, why);
  }

  Desired Withdrawn(const std::string& why) {
    if (summary_ == nullptr) return Dropped(why);
    if (summary_->spec.leave_policies || (profile_ != nullptr && profile_->spec.leave_policies))
      return UnlessInherited(Intent::kLeft, why + ", with LeavePolicies");
    if (summary_->spec.terminating) return Dropped(why);
    return UnlessInherited(Intent::kUnknown, why + ", yet Sveltos has not begun to withdraw it");
  }

  // Sveltos uninstalls before it lets go of a ClusterSummary, so what outlasts one was meant to stay.
  Desired Dropped(const std::string& why) {
    if (summary_ == nullptr) return UnlessInherited(Intent::kLeft, why + ", and Sveltos is done with it");
    return UnlessInherited(Intent::kUnwanted, why);
  }

  // Sveltos hands a release to any other profile that lists it, whatever its tier.
  Desired UnlessInherited(Intent intent, const std::string& why) {
    for (const std::string kind : {"ClusterProfile", "Profile"}) {
      for (const auto& [name, profile] : Profiles(kind)) {
        if (&profile == profile_ || !Wants(kind, name, profile)) continue;
        desired_.source = Source(kind, name);
        return Say(Intent::kWanted, fmt::format("it takes over from {}", Source(kind_, name_)));
      }
    }
    return Say(intent, why);
  }

  bool Wants(const std::string& kind, const std::string& name, const Profile& profile) const {
    const Entry entry = FindChart(profile.spec, release_.key);
    if (entry.match == Match::kNo || entry.chart->uninstall || Selects(Profiles(kind), name) == Match::kNo)
      return false;
    return entry.match == Match::kYes || std::ranges::any_of(all_.summaries, [&](const auto& named) {
             const Summary& summary = named.second;
             return summary.profile_kind == kind && summary.profile_name == name &&
                    (summary.in_conflict.contains(release_.key) || summary.managing.contains(release_.key));
           });
  }

  Desired Say(Intent intent, std::string why) {
    desired_.intent = intent;
    desired_.why = std::move(why);
    // A deletion cannot be called off, and the next ClusterSummary has the same name.
    desired_.uninstalls_first = intent == Intent::kWanted && summary_ != nullptr &&
                                summary_->spec.terminating && !summary_->spec.leave_policies;
    if (desired_.uninstalls_first && desired_.why.empty())
      desired_.why = "its ClusterSummary is being deleted";
    if (intent == Intent::kUnwanted)
      desired_.cost_of_holding = "Until it goes, Sveltos keeps trying, and the profile's later charts wait";
    return desired_;
  }

  const Release& release_;
  const Management& all_;
  const Summary* summary_ = nullptr;
  const Profile* profile_ = nullptr;
  std::string kind_;
  std::string name_;
  Desired desired_{.engine = kEngine};
};

}  // namespace

Desired Describe(const Release& release, const Management& management) {
  return Reader(release, management).Read();
}

}  // namespace belay::adapters::sveltos

// The cluster's objects and Helm's records, as JSON.
#pragma once

#include "agent/helm/secret.h"
#include "tests/simulation/agent/storage.h"
#include "tests/simulation/agent/store.h"

namespace belay::simulation {

const std::string& Stamp(Time time);

Document DocumentOf(const Cluster& cluster, Part part, const Object& object);
Document DocumentOf(const PersistentVolume& volume);
// With no body, which costs too much to make for every write.
Document DocumentOf(const Secret& record);
void Append(const Document& document, bool with_body, std::string& text);

helm::Secret Encode(const Secret& record);
// The whole Secret.
std::string TextOf(const Secret& record);
// What helm::DecodeRecord makes of Encode(record), with its YAML parsed once for each chart.
Record Decode(const Secret& record);
// A record that belay has read and edited.
Secret ParseEdited(const Cluster& cluster, const helm::Secret& edited);

}  // namespace belay::simulation

// What the agent stands on, where the real thing would be a disk or too slow.
#pragma once

#include "agent/runtime/inventory.h"
#include "tests/simulation/agent/link.h"

namespace belay::simulation {

// Policies, permits and objects as values, and a journal in memory.
std::unique_ptr<runtime::Environment> MakeEnvironment(const Link& link, Disk& disk);

// Keeps operations alone. `on_put` is told of each attempt to write one.
std::unique_ptr<journal::Journal> MakeJournal(const Link& link, Disk& disk,
                                              std::function<void(const std::string& id)> on_put);

// `records` is the agent's own source. The result watches through it, and reads records as values.
std::unique_ptr<runtime::Source> WithQuickReads(const Link& link, std::unique_ptr<runtime::Source> records);
void AddQuickly(const Secret& record, core::SourceReading& reading);

}  // namespace belay::simulation

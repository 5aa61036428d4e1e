// Reads a release from its source, one read at a time, and folds in what is found.
#include "agent/core/classify.h"
#include "agent/core/engine.h"
#include "agent/core/tracked.h"
#include "agent/core/transition.h"

namespace belay::core {
namespace {

void StartRead(Transition& t, ReadScope scope) {
  auto& read = t.state.read;
  read.id = t.NewId();
  read.scope = std::move(scope);
  t.effects.emplace_back(effect::ReadSource{read.id, t.state.release, read.scope, t.state.source.running()});
}

// Deleting newer records can bring back to the front a revision whose object list was trimmed.
std::set<int> Trimmed(const Release& release, const std::set<int>& just_read) {
  std::set<int> trimmed;
  for (const Revision* current : {release.Newest(), release.Deployed()}) {
    if (current != nullptr && current->record.contents == Contents{})
      trimmed.insert(current->record.revision);
  }
  return just_read.empty() || std::ranges::includes(just_read, trimmed) ? std::set<int>() : trimmed;
}

}  // namespace

void Transition::Fold(SourceReading reading) {
  Release next = release();
  std::vector<Event> events;
  if (auto* records = std::get_if<std::vector<Reading>>(&reading.found)) {
    if (next.tracking && next.tracking->present) return;
    if (!reading.bodies.empty()) next.tracking.reset();
    events = Observe(next, std::move(*records), now);
  } else {
    if (!next.tracking && next.HasRecords()) return;
    events = FoldTracked(next, std::get<std::optional<Observation>>(std::move(reading.found)),
                         reading.bodies.empty() ? "" : reading.bodies.front().id, now);
  }
  DropStaleBinding(next);
  if (next == release()) return;
  Append(state.unsaved.events, std::move(events));
  Append(state.unsaved.bodies, std::move(reading.bodies));
  state.classified = false;
  Update(std::move(next));
}

void Reclassify(Transition& t) {
  t.state.classified = true;
  if (!t.release().IsKnown()) return;
  const ClusterState& cluster = *t.state.cluster;
  Release next = t.release();
  if (auto event = Bind(next, t.state.desired, t.now)) t.Note(*std::move(event));
  const Settings settings = SettingsOf(next, cluster);
  if (auto event = Classify(next, settings, *cluster.live, t.state.desired, t.now)) t.Note(*std::move(event));
  Trim(next, cluster.kept_revisions);
  t.Update(std::move(next));
}

void OnSourceChanged(Transition& t, ReadScope scope) {
  std::optional<ReadScope>& unread = t.state.unread;
  if (unread && !unread->revisions.empty() && !scope.revisions.empty()) {
    unread = ReadScope{.revisions = std::move(unread->revisions)};
    unread->revisions.merge(scope.revisions);
  } else {
    unread = unread ? ReadScope() : std::move(scope);
  }
  t.state.read.retry.timer = 0;
}

void OnSourceRead(Transition& t, input::SourceRead read) {
  ReleaseState& state = t.state;
  if (read.id != state.read.id) return;
  state.read.id = 0;
  state.read.engine_failed = read.engine_failed;
  const bool follows = state.cluster->role != ClusterState::Role::kCommandLine;
  if (!read.reading.ok()) {
    if (follows) {
      OnSourceChanged(t, {});
      t.BackOff(state.read.retry);
    }
    if (state.source.running()) state.source.End(read.reading.status());
    return;
  }
  state.read.retry = {};
  if (std::optional<SourceReading>& reading = *read.reading) {
    const bool more = reading->more;
    if (state.read.scope.revisions.empty()) state.record_modified = reading->modified;
    const bool had_name = t.release().HasRecords();
    std::set<int> just_read;
    if (const auto* records = std::get_if<std::vector<Reading>>(&reading->found)) {
      for (const Reading& record : *records) just_read.insert(record.revision);
    }
    t.Fold(*std::move(reading));
    // Another source may have been waiting for the name.
    if (follows && had_name && !t.release().HasRecords()) OnSourceChanged(t, {});
    if (more) return StartRead(t, {});
    if (auto trimmed = Trimmed(t.release(), just_read); !trimmed.empty())
      return StartRead(t, {std::move(trimmed)});
  }
  if (state.source.running()) state.source.End({});
}

void StartReads(Transition& t) {
  ReleaseState& state = t.state;
  if (state.rules.Start()) t.effects.emplace_back(effect::ReadRules{});
  if (state.engine.Start()) t.effects.emplace_back(effect::AskEngine{state.release});
  // Whoever waits does not queue behind a read that a watch has asked for: that one's answer is dropped.
  if (state.source.Start()) {
    state.unread.reset();
    StartRead(t, {});
  } else if (state.unread && state.read.id == 0 && state.read.retry.timer == 0) {
    StartRead(t, *std::exchange(state.unread, std::nullopt));
  }
}

}  // namespace belay::core

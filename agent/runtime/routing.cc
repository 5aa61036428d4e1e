// The part of Inventory that takes a request on an object to the releases that have a say in it.
#include "agent/core/ledger.h"
#include "agent/runtime/inventory.h"
#include "agent/runtime/resources.h"
#include "agent/runtime/tracker.h"

namespace belay::runtime {
namespace {

using core::Review;
using core::effect::Answer;
using core::review::ChangeObject;

// Asks several releases in the phases that core::Review describes.
struct Poll : std::enable_shared_from_this<Poll> {
  Poll(Inventory& asked, std::map<ReleaseKey, Review> each, Inventory::OnAnswer done)
      : inventory(asked), reviews(std::move(each)), on_answer(std::move(done)) {}

  void Ask(Review::Phase phase) {
    const std::size_t count = phase == Review::Phase::kPass ? 1 : reviews.size();
    answers.assign(count, {});
    open = count;
    auto entry = reviews.begin();
    for (std::size_t index = 0; index < count; ++index, ++entry) {
      Review review = entry->second;
      review.phase = phase;
      review.time_left -= std::chrono::ceil<core::Milliseconds>(Clock::now() - began);
      inventory.Admit(entry->first, std::move(review),
                      [self = shared_from_this(), index, phase](Answer answer) {
                        self->answers[index] = std::move(answer);
                        if (--self->open == 0) self->Conclude(phase);
                      });
    }
  }

  void Conclude(Review::Phase phase) {
    // Whoever knows the request for its own Helm's lets that finish, and advises no permit for the object's
    // owner.
    Answer* denied = FindIf(answers, [](const Answer& answer) {
      return answer.denial &&
             (answer.denial->leaves_object() || answer.denial->reason == Denial::Reason::kUninstall);
    });
    if (denied == nullptr)
      denied = FindIf(answers, [](const Answer& answer) { return answer.denial.has_value(); });
    if (denied != nullptr) return on_answer(std::move(*denied));
    if (phase == Review::Phase::kPass || reviews.begin()->second.dry_run) return on_answer({});
    Ask(phase == Review::Phase::kJudge ? Review::Phase::kRecord : Review::Phase::kPass);
  }

  Inventory& inventory;
  const std::map<ReleaseKey, Review> reviews;
  const Inventory::OnAnswer on_answer;
  const Clock::time_point began = Clock::now();
  std::vector<Answer> answers;
  std::atomic<std::size_t> open = 0;
};

}  // namespace

void Inventory::AdmitObject(Review review, const json& object, OnAnswer on_answer) {
  const core::ObjectRequest& request = std::get<ChangeObject>(review.request).request;
  const LiveObject& live = request.object;
  std::map<ReleaseKey, Review> reviews;
  const auto ask = [&](const ReleaseKey& key) -> ChangeObject& {
    return std::get<ChangeObject>(reviews.try_emplace(key, review).first->second.request);
  };
  const std::shared_ptr<const LiveData> all_live = live_data();
  if (live.mark && IsReleaseName(live.mark->name) && IsReleaseName(live.mark->ns))
    ask(all_live->OwnerOf(*live.mark));

  if (request.verb == core::Verb::kDelete && live.mark) {
    mutex_.lock();
    const std::set<ReleaseKey> at_work = helm_at_work_;
    mutex_.unlock();
    for (const ReleaseKey& key : at_work) {
      if (!reviews.contains(key) && core::EverListed(*Known(key), live.ref)) ask(key);
    }
  }
  bool tracked = false;
  const bool far_reaching = !live.hook_events.empty() || IsDataKind(live.ref) || IsStatefulSet(live.ref);
  for (const auto all = AllKnown(); const auto& release : *all) {
    const bool at_home = IsNamespace(live.ref) && live.ref.name == release->key.ns;
    if (at_home || (far_reaching && core::Concerns(*release, *all_live, live))) ask(release->key);
    const Tracker* tracker = TrackerOf(*release);
    const Marks marks =
        tracker == nullptr ? Marks() : tracker->ReadMarks(*release->tracking, object, live.ref.group_kind());
    if (marks.tracked) ask(release->key).request.marks = marks;
    tracked = tracked || marks.tracked;
  }
  // A release that belay has not learnt of yet, as during an outage, has data too.
  for (const Tracker* tracker : trackers()) {
    std::optional<Release> presumed = tracked ? std::nullopt : tracker->Presume(object);
    if (!presumed) continue;
    ChangeObject& change = ask(presumed->key);
    change.request.marks = tracker->ReadMarks(*presumed->tracking, object, live.ref.group_kind());
    change.presumed = std::make_shared<const Release>(*std::move(presumed));
  }

  if (reviews.size() > 1)
    return std::make_shared<Poll>(*this, std::move(reviews), std::move(on_answer))
        ->Ask(Review::Phase::kJudge);
  // With no release to ask, the admission policy may still have to be told.
  if (reviews.empty()) ask({});
  Admit(reviews.begin()->first, std::move(reviews.begin()->second), std::move(on_answer));
}

}  // namespace belay::runtime

#include "tests/simulation/agent/world.h"

#include "tests/simulation/agent/controllers.h"

namespace belay::simulation {

World::World(Options given, Tally& counts) : options(std::move(given)), tally(counts) {
  if (options.scripted) hooks = workloads = Outcome::kSucceed;
  store.PublishNodes();
  store.PublishNamespace();
}

void World::Run(const std::function<void()>& story) {
  scheduler.Run([&] {
    const auto controllers = [this] {
      for (; !over; scheduler.Sleep(Between(300, 900))) RunControllers(*this);
    };
    scheduler.Post(controllers, {});
    story();
    over = true;
    for (Client* client : {&controller, &alice, &bob, &carol, &kubectl}) client->Kill();
    agent.Crash();
  });
}

void World::Start(Client& client, std::function<void()> work) {
  client.running = true;
  const auto task = [&client, work = std::move(work)] {
    try {
      if (!client.killed) work();
    } catch (const Killed&) {
      client.Finish(false);
    }
    client.running = client.killed = client.waiting = client.advised = false;
  };
  scheduler.Post(task, {});
}

void World::Step(Client& client) {
  scheduler.Sleep(Between(20, 300));
  if (client.killed) throw Killed();
}

void World::Wait(Client& client, Clock::duration length) {
  client.waiting = true;
  scheduler.Sleep(length);
  client.waiting = false;
  if (client.killed) throw Killed();
}

void World::Skip(Clock::duration length) {
  referee.Skipping(length);
  scheduler.Skip(length);
}

Milliseconds World::Between(int least, int most) {
  return Milliseconds(options.scripted ? (least + most) / 2 : least + random.Below(most - least + 1));
}

Outcome World::Draw(Outcome outcome) {
  if (outcome != Outcome::kChance) return outcome;
  const int draw = random.Below(8);
  return draw < 3 ? Outcome::kHang : draw == 3 ? Outcome::kFail : Outcome::kSucceed;
}

void World::Cause(Fault fault, Clock::duration length) {
  referee.Troubled(fault == Fault::kUnreachableWebhook ? Clock::duration() : length);
  fault_ends.at(static_cast<std::size_t>(fault)) = Clock::now() + length;
  if (fault == Fault::kUnreadableEngine) store.WakeWatches();
}

}  // namespace belay::simulation

#include "agent/daemon/agent.h"

#include <absl/cleanup/cleanup.h>
#include <malloc.h>
#include <spdlog/spdlog.h>

#include <atomic>

#include "adapters/adapters.h"
#include "agent/admission/own_kinds.h"
#include "agent/admission/provenance.h"
#include "agent/admission/setup.h"
#include "agent/admission/webhook.h"
#include "agent/api/core.h"
#include "agent/api/endpoint.h"
#include "agent/api/logins.h"
#include "agent/api/server.h"
#include "agent/backup/backups.h"
#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/daemon/health.h"
#include "agent/kube/lease.h"
#include "agent/operations/runner/runner.h"
#include "agent/runtime/inventory_sync.h"
#include "agent/runtime/policy_status.h"
#include "agent/runtime/tracker.h"
#include "agent/trash/controller.h"

namespace belay::daemon {
namespace {

using namespace std::chrono_literals;

constexpr int kWebhookThreads = 4;
// An AdmissionReview holds an object twice, and etcd takes objects of up to 1.5 MiB, more as JSON.
constexpr std::size_t kMaxReviewBytes = std::size_t{16} << 20;

journal::Options JournalOptions(const Options& options) {
  return {.dir = options.state_dir, .key_file = options.journal_key_file, .exclusive = true};
}

class Agent {
 public:
  Agent(const Options& options, Addresses addresses, const kube::Client& client,
        std::unique_ptr<journal::Journal> journal, journal::Contents found, const std::stop_token& stop)
      : options_(options),
        addresses_(std::move(addresses)),
        on_stop_(stop, [this] { stop_.request_stop(); }),
        client_(client),
        core_(client.WithStop(stop_.get_token()), std::move(journal), options.keep_revisions, options.helm,
              /*in_agent=*/true),
        backups_(options.backup, JournalOptions(options), found, *core_.journal, client, stop_.get_token()),
        health_(options, core_) {
    core_.context.backups = &backups_;
  }

  // `home` is the cluster that the kubeconfig names.
  absl::Status Run(const kube::Client& home) {
    BELAY_ASSIGN_OR_RETURN(
        adapters::Adapters adapters,
        adapters::MakeAdapters(core_.context.client, home.WithStop(stop_.get_token()), options_.engines));
    sources::AddAll(core_.inventory, core_.context.client, core_.discovery, std::move(adapters));
    BELAY_RETURN_IF_ERROR(WithContext(core_.inventory.Load(), "the journal cannot be read"));
    const auto report = [this](const auto& request, const auto& reply) { reply(health_.Handle(request)); };
    BELAY_ASSIGN_OR_RETURN(
        const auto metrics_server,
        http::Server::Start({.listen = options_.metrics_listen, .body_limit = 1024}, report));
    BELAY_ASSIGN_OR_RETURN(identity_,
                           http::ServerIdentity::Open(options_.state_dir, addresses_.certificate_hosts,
                                                      options_.certificate_lifetime, Now()));
    core_.metrics.SetCertificateExpiry(identity_->expires());

    BELAY_RETURN_IF_ERROR(Persist([this] { return LearnPlacement(); }));
    BELAY_RETURN_IF_ERROR(Persist([this] { return backups_.Prepare(); }));
    kube::Lease lease(client_, LeaseOptions());
    BELAY_RETURN_IF_ERROR(lease.Acquire(stop_.get_token()));
    BELAY_RETURN_IF_ERROR(Persist([this] { return Prepare(); }));
    const absl::Status served = Serve(lease);
    return lease_lost_ ? Aborted("another agent has taken the Lease") : served;
  }

 private:
  // An API server that is down at the start is waited for; anything else is a mistake to report.
  absl::Status Persist(const std::function<absl::Status()>& step) {
    for (std::string reported;;) {
      absl::Status status = step();
      if (!absl::IsUnavailable(status)) return status;
      if (std::exchange(reported, Message(status)) != Message(status))
        spdlog::warn("{}; trying again", reported);
      if (!Pause(1s, stop_.get_token())) return absl::CancelledError("");
    }
  }

  absl::Status LearnPlacement() {
    BELAY_ASSIGN_OR_RETURN(const kube::Version version, kube::ServerVersion(core_.context.client));
    BELAY_ASSIGN_OR_RETURN(const json owner,
                           admission::EnsureOwner(core_.context.client, options_.owner_cluster_role));
    placement_ = {owner,
                  addresses_.webhook_url,
                  addresses_.service,
                  RandomHex(16),
                  version.minor >= admission::kFirstMinorWithPolicy,
                  version.minor >= admission::kFirstMinorWithMatchConditions};
    placement_.tracking_marks = Transformed(core_.inventory.trackers(), &runtime::Tracker::DescribeMarks);
    core_.context.autopilot = placement_.autopilot = options_.autopilot;
    if (!placement_.has_policy) {
      spdlog::warn("Kubernetes {} has no admission policies: nothing is guarded while the agent is down",
                   version.text);
    }
    return absl::OkStatus();
  }

  // The holder is the journal, which one process at a time can have open, so a restart need not wait.
  kube::LeaseOptions LeaseOptions() {
    kube::LeaseOptions lease{kSystemNamespace, kLeaseName, "journal-" + core_.journal->id()};
    lease.labels = {{"app.kubernetes.io/managed-by", "belay"}};
    lease.owner_references = placement_.owner_references;
    lease.on_waiting = [](const auto& holder) {
      spdlog::info("waiting for the Lease, which {} holds", holder);
    };
    lease.on_lost = [this] {
      lease_lost_ = true;
      stop_.request_stop();
    };
    return lease;
  }

  absl::Status Prepare() {
    BELAY_RETURN_IF_ERROR(admission::InstallCrds(core_.context.client, stop_.get_token()));
    BELAY_RETURN_IF_ERROR(admission::ShareLease(core_.context.client, placement_, kLeaseName));
    BELAY_RETURN_IF_ERROR(core_.discovery.Refresh());
    return core_.inventory.RefreshRules("");
  }

  trash::Options TrashOptions() const {
    using enum trash::HoldScope;
    const bool on = options_.trash && !options_.audit && placement_.has_policy;
    return {!on ? kNone : options_.hold_unjudged ? kUnjudged : kMarked, options_.protect_self};
  }

  absl::Status Serve(kube::Lease& lease) {
    const kube::Client& client = core_.context.client;
    health_.SetPhase("reading Helm's records");
    runtime::InventorySync sync(client, core_.inventory, core_.discovery);
    if (!sync.WaitUntilSynced(stop_.get_token())) return absl::OkStatus();
    malloc_trim(0);
    const runtime::PolicyStatusWriter policy_status(client, core_.inventory, core_.discovery);

    core_.inventory.SetEnforcing(!options_.audit);
    // First, so that the admission policy is never told that belay itself is unguarded.
    trash::Controller trash(client, core_.inventory, core_.discovery, TrashOptions());
    core_.context.trash = &trash;
    admission::AdmissionConfigReconciler admission_config(
        client, core_.inventory, core_.discovery, core_.metrics, placement_, options_.audit,
        identity_->ca_bundle(), [this](bool enforcing) { core_.inventory.SetEnforcing(enforcing); });
    const auto policy_control = core_.inventory.SetPolicyControl(
        {std::bind_front(&admission::AdmissionConfigReconciler::Settle, &admission_config),
         std::bind_front(&admission::AdmissionConfigReconciler::Pass, &admission_config)});
    admission::Provenance provenance(client, core_.inventory, placement_, identity_->ca_bundle());
    admission::Webhook webhook(core_.inventory, core_.metrics,
                               std::bind_front(&trash::Controller::BeforeDeletion, &trash));
    const auto route = [&](const http::Request& request, const http::Reply& reply) {
      if (request.path.find(placement_.webhook_token) == std::string::npos) return reply({.status = 404});
      if (request.path.ends_with(admission::kProvenancePath)) return provenance.Handle(request, reply);
      if (request.path.ends_with(admission::kOwnKindsPath))
        return reply(admission::ReviewOwnKind(core_.inventory, *core_.discovery.Get(), request));
      webhook.Handle(request, reply);
    };
    http::Server::Options port{addresses_.webhook_listen, kWebhookThreads, kMaxReviewBytes,
                               identity_->key_pair()};
    port.on_abandoned = [this] { core_.metrics.CountAbandonedReview(); };
    BELAY_ASSIGN_OR_RETURN(const auto webhook_server, http::Server::Start(port, route));

    core_.context.settle_guard = [&] { return admission_config.AwaitSettled(); };
    core_.context.policy_gaps = [&] { return admission_config.gaps(); };
    operations::Runner runner(core_.context, options_.state_dir / "locks");
    BELAY_RETURN_IF_ERROR(runner.Load());
    const operations::ReleaseReconciler reconciler(core_.context, runner);
    api::Logins logins(client, placement_);
    api::Server api_server;
    BELAY_RETURN_IF_ERROR(
        api_server.Listen(options_.grpc_listen, identity_->key_pair(), core_.context, runner, logins));
    BELAY_RETURN_IF_ERROR(Persist([&] { return lease.SetAnnotations(Announcement(api_server.port())); }));

    const absl::Cleanup stopping = [this] { health_.SetPhase("stopping"); };
    health_.SetPhase(
        Serving{&sync, &admission_config, &trash, &runner, static_cast<std::uint16_t>(api_server.port())});
    spdlog::info("journaled {} releases; mode {}; API on port {}", core_.inventory.AllKnown()->size(),
                 options_.audit ? "audit" : "enforce", api_server.port());
    backups_.Start();

    for (Time next = identity_->next_renewal(); Pause(next - Now(), stop_.get_token());) {
      absl::Status status = identity_->Renew(Now()).status();
      admission_config.SetCaBundle(identity_->ca_bundle());
      provenance.SetCaBundle(identity_->ca_bundle());
      status.Update(lease.SetAnnotations(Announcement(api_server.port())));
      status.Update(webhook_server->SetKeyPair(identity_->key_pair()));
      api_server.SetKeyPair(identity_->key_pair());
      core_.metrics.SetCertificateExpiry(identity_->expires());
      if (!status.ok()) spdlog::error("renewing the certificate: {}", Message(status));
      next = std::max(identity_->next_renewal(), Now() + (status.ok() ? 1s : 10s));
    }
    return absl::OkStatus();
  }

  std::map<std::string, std::string> Announcement(int grpc_port) const {
    std::map<std::string, std::string> annotations = {
        {api::kAddressAnnotation, options_.grpc_advertise.empty()
                                      ? JoinAddress(addresses_.grpc_host, grpc_port)
                                      : options_.grpc_advertise},
        {api::kCaAnnotation, identity_->ca_bundle()}};
    if (options_.tunnel)
      annotations[api::kTunnelAnnotation] = addresses_.service.ns + "/" + addresses_.service.name;
    if (options_.audit) annotations[api::kAuditAnnotation] = "true";
    return annotations;
  }

  const Options& options_;
  const Addresses addresses_;
  std::stop_source stop_;
  std::stop_callback<std::function<void()>> on_stop_;
  std::atomic<bool> lease_lost_ = false;
  const kube::Client client_;  // Still works after the stop, to release the Lease.
  api::Core core_;
  backup::Backups backups_;
  Health health_;
  std::unique_ptr<http::ServerIdentity> identity_;
  admission::Placement placement_;
};

}  // namespace

absl::Status Run(const Options& options, const std::stop_token& stop) {
  // Any further arena would keep room for its largest record, even after malloc_trim.
  mallopt(M_ARENA_MAX, 1);
  // And a record's buffers would be mapped anew, page by page, for each record.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 8 << 20);
  BELAY_ASSIGN_OR_RETURN(Addresses addresses, ResolveAddresses(options));
  BELAY_RETURN_IF_ERROR(backup::CheckOptions(options.backup, JournalOptions(options)));
  BELAY_ASSIGN_OR_RETURN(kube::Config config, kube::LoadConfig(options.kube));
  const kube::Client home(std::move(config));
  std::stop_source ending;
  const std::stop_callback on_stop(stop, [&] { ending.request_stop(); });
  BELAY_ASSIGN_OR_RETURN(
      const kube::Client guarded,
      adapters::ConnectToGuarded(home, options.engines, [ending](const std::string& why) mutable {
        spdlog::error("{}", why);
        ending.request_stop();
      }));
  if (options.webhook_url.empty() && !guarded.config().in_cluster) {
    return InvalidArgument(
        "outside a cluster the agent needs --webhook-url, by which the API server reaches it");
  }
  const journal::Contents found = journal::ContentsOf(JournalOptions(options));
  BELAY_ASSIGN_OR_RETURN(auto journal, journal::Journal::Open(JournalOptions(options)));
  // The rest, with the latest backup's name, has to wait for the cluster and the bucket.
  if (found == journal::Contents::kKey || found == journal::Contents::kRemains)
    spdlog::warn("found the journal's key but no journal.db in {}: beginning a new journal",
                 options.state_dir.string());
  absl::Status status =
      Agent(options, std::move(addresses), guarded, std::move(journal), found, ending.get_token()).Run(home);
  if (ending.stop_requested() && !stop.stop_requested()) return Aborted("the agent must start anew");
  return stop.stop_requested() && absl::IsCancelled(status) ? absl::OkStatus() : status;
}

}  // namespace belay::daemon

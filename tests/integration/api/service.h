// The API inside this process, over a real API server, with a chart that real Helm installs.
#pragma once

#include <gmock/gmock.h>
#include <grpcpp/grpcpp.h>

#include "agent/api/server.h"
#include "agent/base/files.h"
#include "agent/base/subprocess.h"
#include "agent/kube/object.h"
#include "belay/v1/service.grpc.pb.h"
#include "tests/integration/kube/cluster.h"

namespace belay::api {

using Stub = v1::BelayService::Stub;
using testing::HasSubstr;

inline constexpr std::string_view kTemplates = R"(
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: db}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  finalizers: {{ toJson (.Values.finalizers | default list) }}
data: {message: {{ .Values.message | default "first" }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kept, annotations: {helm.sh/resource-policy: keep}}
{{- if .Values.hook }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: wipe, annotations: {helm.sh/hook: pre-delete}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: none}]}}}
{{- end }}
)";

class Service : public kube::Cluster {
 protected:
  void SetUp() override {
    Cluster::SetUp();
    if (IsSkipped()) return;
    std::filesystem::create_directories(chart_ / "templates");
    ASSERT_OK(WriteFileAtomically(chart_ / "Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}"));
    ASSERT_OK(WriteFileAtomically(chart_ / "templates/all.yaml", kTemplates));
    Start("journal");
  }

  void Start(const std::string& journal) {
    stub_.reset();
    service_.reset();
    service_ = LocalService::Start(client(), folder_.path() / journal, "helm3").value();
    stub_ = v1::BelayService::NewStub(service_->channel());
  }

  void Helm(std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), {"helm3", "--namespace", ns_});
    const CommandResult result = belay::Run({.argv = std::move(arguments)}).value();
    ASSERT_EQ(result.exit_code, 0) << result.err;
  }
  void Deploy(const std::string& setting = "unused=1") const {
    Helm({"upgrade", "--install", "db", chart_, "--set", setting});
  }

  // Empty once it is gone or going.
  std::string UidOf(const std::string& plural, const std::string& name) const {
    const auto object = client().Get({"", "v1", plural, ns_, name}).value_or(nlohmann::json());
    return Text(object, "/metadata/deletionTimestamp").empty() ? Text(object, "/metadata/uid") : "";
  }
  std::string ClaimUid() const { return UidOf("persistentvolumeclaims", "db"); }

  template <typename Request>
  Request About(const std::string& name = "db") const {
    Request request;
    request.set_namespace_(ns_);
    request.set_name(name);
    return request;
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*rpc)(grpc::ClientContext*, const Request&, Response*),
                                const Request& request) const {
    grpc::ClientContext context;
    Response response;
    const grpc::Status status = std::invoke(rpc, *stub_, &context, request, &response);
    if (status.ok()) return response;
    return absl::Status(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
  }

  // The operation as it ended. `on_update` sees each message before that.
  template <typename Request, typename Response>
  v1::Operation Follow(std::unique_ptr<grpc::ClientReader<Response>> (Stub::*rpc)(grpc::ClientContext*,
                                                                                  const Request&),
                       const Request& request,
                       const std::function<void(const v1::Operation&)>& on_update = nullptr) const {
    grpc::ClientContext context;
    const auto stream = std::invoke(rpc, *stub_, &context, request);
    Response response;
    v1::Operation last;
    while (stream->Read(&response)) {
      last = response.operation();
      if (on_update) on_update(last);
    }
    const grpc::Status status = stream->Finish();
    if (!last.has_failure() && !status.ok()) last.mutable_failure()->set_message(status.error_message());
    return last;
  }

  v1::Plan PlanDelete() const {
    auto request = About<v1::PlanRequest>();
    request.mutable_teardown();
    return Call(&Stub::Plan, request).value().plan();
  }

  std::string State() const {
    return Call(&Stub::GetRelease, About<v1::GetReleaseRequest>()).value().release().state();
  }

  const TempDir folder_ = TempDir::Create().value();
  const std::filesystem::path chart_ = folder_.path() / "chart";
  std::unique_ptr<LocalService> service_;
  std::unique_ptr<Stub> stub_;
};

}  // namespace belay::api

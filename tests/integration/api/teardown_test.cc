#include "tests/integration/api/service.h"

namespace belay::api {
namespace {

using Teardown = Service;

TEST_F(Teardown, RemovesWhatThePlanShowedAndReportsWhatItKept) {
  Deploy();
  auto request = About<v1::DeleteRequest>();
  request.mutable_options()->set_plan_digest(PlanDelete().digest());

  const v1::Operation operation = Follow(&Stub::Delete, request);

  ASSERT_EQ(operation.state(), v1::Operation::STATE_SUCCEEDED) << operation.failure().message();
  EXPECT_EQ(operation.teardown().gone_size(), 2);
  ASSERT_EQ(operation.teardown().kept_size(), 1);
  EXPECT_EQ(operation.teardown().kept(0).object().name(), "kept");
  EXPECT_EQ(ClaimUid(), "");
  EXPECT_EQ(UidOf("secrets", "sh.helm.release.v1.db.v1"), "");
  EXPECT_EQ(State(), "removed");
}

TEST_F(Teardown, AYesIsNotForTheNextInstall) {
  Deploy();
  auto request = About<v1::DeleteRequest>();
  request.mutable_options()->set_plan_digest(PlanDelete().digest());
  Helm({"uninstall", "db", "--wait"});
  Deploy();
  const std::string uid = ClaimUid();

  EXPECT_EQ(Follow(&Stub::Delete, request).failure().reason(), v1::REASON_PLAN_CHANGED);

  EXPECT_NE(uid, "");
  EXPECT_EQ(ClaimUid(), uid);
}

TEST_F(Teardown, AHookThatCannotRunStopsItUnlessSkipped) {
  Deploy("hook=true");
  auto request = About<v1::DeleteRequest>();

  EXPECT_EQ(Follow(&Stub::Delete, request).failure().reason(), v1::REASON_HOOK_UNRUNNABLE);
  EXPECT_NE(ClaimUid(), "");
  EXPECT_EQ(State(), "healthy");

  request.mutable_spec()->set_skip_unrunnable_hooks(true);
  EXPECT_EQ(Follow(&Stub::Delete, request).state(), v1::Operation::STATE_SUCCEEDED);
  EXPECT_EQ(ClaimUid(), "");
}

TEST_F(Teardown, AFinalizerIsNamedAndNeverStripped) {
  Deploy("finalizers={example.com/hold}");
  auto request = About<v1::DeleteRequest>();
  request.mutable_spec()->mutable_timeout()->set_seconds(5);

  const v1::Operation operation = Follow(&Stub::Delete, request);

  EXPECT_EQ(operation.failure().reason(), v1::REASON_TEARDOWN_BLOCKED);
  EXPECT_THAT(operation.failure().message(), HasSubstr("example.com/hold"));
  const kube::Target held = maps_.Named("settings");
  EXPECT_THAT(Texts(client().Get(held).value(), "/metadata/finalizers"),
              testing::ElementsAre("example.com/hold"));

  ASSERT_OK(client().MergePatch(held, {{"metadata", {{"finalizers", nullptr}}}}).status());
  EXPECT_EQ(Follow(&Stub::Delete, About<v1::DeleteRequest>()).state(), v1::Operation::STATE_SUCCEEDED);
}

TEST_F(Teardown, WhatWasLetGoIsNotDeleted) {
  Deploy();
  ASSERT_EQ(Follow(&Stub::LetGo, About<v1::LetGoRequest>()).state(), v1::Operation::STATE_SUCCEEDED);

  EXPECT_EQ(Follow(&Stub::Delete, About<v1::DeleteRequest>()).failure().reason(), v1::REASON_DATA_AT_RISK);

  EXPECT_NE(ClaimUid(), "");
}

}  // namespace
}  // namespace belay::api

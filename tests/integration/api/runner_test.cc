#include "tests/integration/api/service.h"

namespace belay::api {
namespace {

using Operations = Service;

TEST_F(Operations, AnIdempotencyKeyNamesOneOperationAcrossRestarts) {
  Deploy();
  auto request = About<v1::RecoverRequest>();
  request.mutable_options()->set_idempotency_key("once");
  const v1::Operation first = Follow(&Stub::Recover, request);
  ASSERT_EQ(first.result(), "nothing to do");

  Start("journal");

  EXPECT_EQ(Follow(&Stub::Recover, request).id(), first.id());
  EXPECT_EQ(Call(&Stub::ListOperations, About<v1::ListOperationsRequest>()).value().operations_size(), 1);
  auto other = About<v1::LetGoRequest>();
  other.mutable_options()->set_idempotency_key("once");
  EXPECT_THAT(Follow(&Stub::LetGo, other).failure().message(), HasSubstr("belongs to another request"));
  EXPECT_EQ(State(), "healthy");
}

TEST_F(Operations, OneThatIsCancelledStopsAndLetsTheNextRun) {
  Deploy("finalizers={example.com/hold}");
  const auto cancel_once_removing = [&](const v1::Operation& operation) {
    if (operation.progress().empty()) return;
    v1::CancelOperationRequest cancel;
    cancel.set_id(operation.id());
    EXPECT_OK(Call(&Stub::CancelOperation, cancel).status());
  };

  EXPECT_EQ(Follow(&Stub::Delete, About<v1::DeleteRequest>(), cancel_once_removing).state(),
            v1::Operation::STATE_CANCELLED);

  EXPECT_EQ(Follow(&Stub::Recover, About<v1::RecoverRequest>()).state(), v1::Operation::STATE_SUCCEEDED);
  EXPECT_EQ(State(), "failed");
  client().MergePatch(maps_.Named("settings"), {{"metadata", {{"finalizers", nullptr}}}}).IgnoreError();
}

TEST_F(Operations, ARollbackRunsHelmInPlace) {
  Deploy();
  Deploy("message=second");
  const std::string uid = ClaimUid();

  const v1::Operation operation = Follow(&Stub::Rollback, About<v1::RollbackRequest>());

  ASSERT_EQ(operation.state(), v1::Operation::STATE_SUCCEEDED) << operation.failure().message();
  EXPECT_EQ(Text(client().Get(maps_.Named("settings")).value(), "/data/message"), "first");
  EXPECT_EQ(ClaimUid(), uid);
}

}  // namespace
}  // namespace belay::api

#include "tests/integration/api/service.h"

namespace belay::api {
namespace {

using Reads = Service;

TEST_F(Reads, ShowARelease) {
  Deploy();
  Deploy("message=second");
  v1::ListReleasesRequest list;
  list.set_namespace_(ns_);

  const auto releases = Call(&Stub::ListReleases, list).value().releases();
  auto between = About<v1::DiffRevisionsRequest>();
  between.set_from_revision(1);
  between.set_to_revision(2);
  const auto diff = Call(&Stub::DiffRevisions, between).value();

  ASSERT_EQ(releases.size(), 1);
  EXPECT_EQ(releases[0].level(), "Protected");
  EXPECT_EQ(Call(&Stub::GetHistory, About<v1::GetHistoryRequest>()).value().revisions_size(), 2);
  ASSERT_EQ(diff.changes_size(), 1);
  EXPECT_THAT(diff.changes(0).diff(), HasSubstr("second"));
  EXPECT_GT(Call(&Stub::Diagnose, About<v1::DiagnoseRequest>()).value().findings_size(), 3);
}

TEST_F(Reads, RefuseWhatNoReleaseCouldBe) {
  EXPECT_TRUE(absl::IsNotFound(Call(&Stub::GetRelease, About<v1::GetReleaseRequest>("none")).status()));
  EXPECT_TRUE(absl::IsInvalidArgument(Call(&Stub::GetRelease, About<v1::GetReleaseRequest>("a,b")).status()));
  EXPECT_TRUE(absl::IsInvalidArgument(Call(&Stub::Plan, About<v1::PlanRequest>()).status()));
}

TEST_F(Reads, AnExportBringsLostHistoryBackToANewJournal) {
  Deploy();
  ASSERT_EQ(State(), "healthy");
  v1::ImportJournalRequest exported;
  grpc::ClientContext exporting;
  const auto chunks = stub_->ExportJournal(&exporting, {});
  for (v1::ExportJournalResponse piece; chunks->Read(&piece);) *exported.mutable_chunk() += piece.chunk();
  ASSERT_TRUE(chunks->Finish().ok());
  ASSERT_OK(client().Delete({"", "v1", "secrets", ns_, "sh.helm.release.v1.db.v1"}));

  Start("another");
  grpc::ClientContext importing;
  v1::ImportJournalResponse report;
  const auto upload = stub_->ImportJournal(&importing, &report);
  upload->WriteLast(exported, {});
  ASSERT_TRUE(upload->Finish().ok());

  EXPECT_EQ(report.revisions(), 1);
  EXPECT_EQ(State(), "history-lost");
  EXPECT_EQ(Follow(&Stub::Recover, About<v1::RecoverRequest>()).state(), v1::Operation::STATE_SUCCEEDED);
  EXPECT_EQ(State(), "healthy");
}

}  // namespace
}  // namespace belay::api

// The API's messages as text for people. Pure, and safe to print whatever the messages hold.
#pragma once

#include "agent/cli/terminal.h"
#include "belay/v1/service.pb.h"

namespace belay::cli {

template <typename T>
using Repeated = google::protobuf::RepeatedPtrField<T>;

std::vector<std::string> ReleaseHeader(bool with_namespace);
std::vector<std::string> ReleaseRow(const v1::Release& release, bool with_namespace);
// What is wrong and the command that mends it. Empty for a release with no problem.
std::string RenderProblem(const v1::Release& release, Style style);
std::string RenderRelease(const v1::Release& release, Style style);
std::string RenderUnguarded(const Repeated<v1::Unguarded>& all, Style style);
std::vector<std::string> CoverageHeader(bool with_namespace);
std::vector<std::string> CoverageRow(const v1::ClaimCoverage& claim, bool with_namespace);
std::string RenderCoverageTotals(const Repeated<v1::ClaimCoverage>& claims);
std::vector<std::string> TrashHeader(bool with_namespace);
std::vector<std::string> TrashRow(const v1::TrashedVolume& volume, bool with_namespace);
std::string RenderHistory(const v1::GetHistoryResponse& history);

std::string RenderChanges(const Repeated<v1::ObjectChange>& changes, bool with_diffs, Style style);
std::string RenderPlan(const v1::Plan& plan, bool with_diffs, Style style);

std::string RenderProgress(const v1::Progress& progress);
std::string RenderTeardown(const v1::TeardownReport& report, Style style);
std::string RenderOperation(const v1::Operation& operation, Style style);
std::vector<std::string> OperationHeader(bool with_namespace);
std::vector<std::string> OperationRow(const v1::Operation& operation, bool with_namespace);

std::string RenderFindings(const Repeated<v1::Finding>& findings, Style style);
std::vector<std::string> FindingRow(const v1::Finding& finding);

// "1 release", "2 releases"
std::string Count(int count, std::string_view noun);

}  // namespace belay::cli

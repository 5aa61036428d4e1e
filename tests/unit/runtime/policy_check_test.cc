// The slips that a ReleasePolicy can hold, and the hint for each.
#include "agent/core/policy_check.h"

#include <gmock/gmock.h>

namespace belay::core {
namespace {

using enum PolicyFault::Reason;

Catalog ServedKinds() {
  Catalog catalog;
  for (const Resource& each : std::vector<Resource>{
           {.kind = "ConfigMap", .plural = "configmaps", .short_names = {"cm"}},
           {.kind = "Secret", .plural = "secrets"},
           {.group = "apps", .kind = "StatefulSet", .plural = "statefulsets", .short_names = {"sts"}},
           {.group = "networking.k8s.io", .kind = "Ingress", .plural = "ingresses"},
           {.group = "postgresql.cnpg.io", .kind = "Cluster", .plural = "clusters"}})
    catalog.resources[{each.group, each.kind}] = each;
  return catalog;
}

TEST(PolicyCheck, AKindIsHeldAgainstDiscovery) {
  const std::string config_map = R"({group: "", kind: "ConfigMap"})";
  const std::string stateful_set = R"({group: "apps", kind: "StatefulSet"})";
  const std::string cluster = R"({group: "postgresql.cnpg.io", kind: "Cluster"})";
  const std::vector<std::tuple<GroupKind, PolicyFault::Reason, std::string>> table = {
      {{"", "configmap"}, kBadKind, config_map},
      {{"", "ConfigMaps"}, kBadKind, config_map},
      {{"", "ConfgMap"}, kBadKind, config_map},
      {{"core/v1", "\tConfigMap\r\n"}, kBadKind, config_map},
      {{"\"\"", "ConfigMap\xc2\xa0"}, kBadKind, config_map},
      {{"*", "v1/ConfigMap"}, kBadKind, config_map},
      {{"", "ConfigMap, Secret"}, kBadKind, config_map + ", with an entry for each kind"},
      {{"Apps", "sts"}, kBadKind, stateful_set},
      {{"", "statefulsets.apps"}, kBadKind, stateful_set},
      {{"extensions", "Ingress"}, kBadKind, R"({group: "networking.k8s.io", kind: "Ingress"})"},
      {{"postgresql.cnpg.io/v1", "Cluster"}, kBadKind, cluster},
      {{"postgresql.cnpg.io", "Clusters"}, kBadKind, cluster},
      {{"postgres.cnpg.io", "Cluster"}, kUnknownKind, cluster},
      {{"cluster.x-k8s.io", "Cluster"}, kUnknownKind, ""},
      {{"kafka.strimzi.io/v1beta2", "Kafka"}, kBadKind, R"({group: "kafka.strimzi.io", kind: "Kafka"})"},
      {{"kafka.strimzi.io", "kafkas"}, kBadKind, ""},
      {{"", "* "}, kBadKind, R"({group: "", kind: "*"})"},
      {{"", "Config*"}, kBadKind, ""},
      {{"", " "}, kBadKind, ""}};
  for (const auto& [kind, reason, hint] : table) {
    const PolicyReport report =
        CheckPolicy({.settings = {.data_kinds = {kind, {"", "Secret"}, {"", "*"}}}}, {}, ServedKinds());
    ASSERT_EQ(report.faults.size(), 1) << kind.group << " " << kind.kind;
    EXPECT_EQ(std::pair(report.faults[0].reason, report.faults[0].hint), std::pair(reason, hint))
        << ToString(report.faults[0]);
    EXPECT_EQ(report.data_kinds.size(), 2);
  }
}

TEST(PolicyCheck, ASelectorIsHeldAgainstTheRulesForNamesAndTheReleases) {
  const std::vector<Selectable> releases = {{{"prod-eu", "shop"}, "postgresql"}};
  const std::vector<std::tuple<Policy, PolicyFault::Reason, std::string>> table = {
      {{.namespaces = {"prod-eu, prod-us"}}, kBadName, R"(["prod-eu", "prod-us"])"},
      {{.namespaces = {"prod-* "}}, kBadName, R"("prod-*")"},
      {{.namespaces = {"^prod-.*$"}}, kBadName, R"("prod-*")"},
      {{.namespaces = {"Prod_EU"}}, kBadName, R"("prod-eu")"},
      {{.namespaces = {"prod-"}}, kBadName, ""},
      {{.namespaces = {"prod-[a"}}, kBadName, ""},
      {{.namespaces = {"!test"}}, kBadName, ""},
      {{.namespaces = {std::string(64, 'a')}}, kBadName, ""},
      {{.namespaces = {"prod-[a-d]?"}}, kNoRelease, ""},
      {{.namespaces = {"prod-eu", "prdo-eu"}}, kNoRelease, R"("prod-eu")"},
      {{.names = {"prod-eu/shop"}}, kBadName, R"("shop")"},
      {{.charts = {"PostgreSQL"}}, kNoRelease, R"("postgresql")"},
      {{.charts = {"postgresql-15.2.0"}}, kNoRelease, R"("postgresql")"}};
  for (const auto& [policy, reason, hint] : table) {
    const PolicyReport report = CheckPolicy(policy, releases, ServedKinds());
    ASSERT_EQ(report.faults.size(), 1) << hint;
    EXPECT_EQ(std::pair(report.faults[0].reason, report.faults[0].hint), std::pair(reason, hint))
        << ToString(report.faults[0]);
  }
  const PolicyReport sound =
      CheckPolicy({.namespaces = {"prod-[de]?"}, .names = {"*"}}, releases, ServedKinds());
  EXPECT_TRUE(sound.faults.empty());
  EXPECT_EQ(sound.releases.size(), 1);
}

TEST(PolicyCheck, ATeardownsExtrasAreCheckedToo) {
  const TeardownSettings teardown{
      .extra_objects = {{{"v1", "Secret"}, "shop ", "tls-*"}},
      .extra_crds = {"clusters.postgresql.cnpg.io", "Cluster.postgresql.cnpg.io"}};
  const PolicyReport report = CheckPolicy({.settings = {.teardown = teardown}}, {}, ServedKinds());
  EXPECT_THAT(Transformed(report.faults, &PolicyFault::hint),
              testing::ElementsAre(R"({group: "", kind: "Secret"})", R"("shop")", "",
                                   R"("clusters.postgresql.cnpg.io")"));
}

}  // namespace
}  // namespace belay::core

# The custom resources that count as data in every release, because deleting one destroys what it stores.
# Left out are kinds that hold data only sometimes, such as Prometheus, which counts through the claims that it owns,
# and kinds that people or controllers delete as a matter of routine, such as backups and users.
#
# This policy is built into belay. A ReleasePolicy of the same name in the cluster replaces it.
apiVersion: belay.dev/v1alpha1
kind: ReleasePolicy
metadata:
  name: belay-default
spec:
  selector: {}
  dataKinds:
    # Rook
    - {group: ceph.rook.io, kind: CephCluster}
    - {group: ceph.rook.io, kind: CephBlockPool}
    - {group: ceph.rook.io, kind: CephBlockPoolRadosNamespace}
    - {group: ceph.rook.io, kind: CephFilesystem}
    - {group: ceph.rook.io, kind: CephFilesystemSubVolumeGroup}
    - {group: ceph.rook.io, kind: CephObjectStore}
    - {group: ceph.rook.io, kind: CephObjectZone}
    - {group: objectbucket.io, kind: ObjectBucketClaim}
    # Longhorn
    - {group: longhorn.io, kind: Volume}
    # MinIO
    - {group: minio.min.io, kind: Tenant}
    # CSI snapshots
    - {group: snapshot.storage.k8s.io, kind: VolumeSnapshot}
    - {group: snapshot.storage.k8s.io, kind: VolumeSnapshotContent}
    # KubeVirt and its Containerized Data Importer
    - {group: kubevirt.io, kind: VirtualMachine}
    - {group: cdi.kubevirt.io, kind: DataVolume}
    # PostgreSQL: CloudNativePG, Zalando (whose kind is in lower case), Crunchy Data and StackGres
    - {group: postgresql.cnpg.io, kind: Cluster}
    - {group: acid.zalan.do, kind: postgresql}
    - {group: postgres-operator.crunchydata.com, kind: PostgresCluster}
    - {group: stackgres.io, kind: SGCluster}
    # Percona
    - {group: pgv2.percona.com, kind: PerconaPGCluster}
    - {group: ps.percona.com, kind: PerconaServerMySQL}
    - {group: psmdb.percona.com, kind: PerconaServerMongoDB}
    - {group: pxc.percona.com, kind: PerconaXtraDBCluster}
    # MariaDB's operator, which by default drops a database with its Database
    - {group: k8s.mariadb.com, kind: MariaDB}
    - {group: k8s.mariadb.com, kind: Database}
    # MySQL: Oracle and Vitess
    - {group: mysql.oracle.com, kind: InnoDBCluster}
    - {group: planetscale.com, kind: VitessCluster}
    # TiDB
    - {group: pingcap.com, kind: TidbCluster}
    # CockroachDB
    - {group: crdb.cockroachlabs.com, kind: CrdbCluster}
    # MongoDB
    - {group: mongodbcommunity.mongodb.com, kind: MongoDBCommunity}
    # ArangoDB
    - {group: database.arangodb.com, kind: ArangoDeployment}
    # Cassandra and ScyllaDB
    - {group: cassandra.datastax.com, kind: CassandraDatacenter}
    - {group: k8ssandra.io, kind: K8ssandraCluster}
    - {group: scylla.scylladb.com, kind: ScyllaCluster}
    # ClickHouse: Altinity's operator and ClickHouse's own
    - {group: clickhouse.altinity.com, kind: ClickHouseInstallation}
    - {group: clickhouse-keeper.altinity.com, kind: ClickHouseKeeperInstallation}
    - {group: clickhouse.com, kind: ClickHouseCluster}
    - {group: clickhouse.com, kind: KeeperCluster}
    # Redis: Redis Enterprise and Opstree
    - {group: app.redislabs.com, kind: RedisEnterpriseCluster}
    - {group: app.redislabs.com, kind: RedisEnterpriseDatabase}
    - {group: redis.redis.opstreelabs.in, kind: Redis}
    - {group: redis.redis.opstreelabs.in, kind: RedisCluster}
    - {group: redis.redis.opstreelabs.in, kind: RedisReplication}
    # Elastic Cloud on Kubernetes
    - {group: elasticsearch.k8s.elastic.co, kind: Elasticsearch}
    # OpenSearch, under both of its groups
    - {group: opensearch.org, kind: OpenSearchCluster}
    - {group: opensearch.opster.io, kind: OpenSearchCluster}
    # Strimzi
    - {group: kafka.strimzi.io, kind: Kafka}
    - {group: kafka.strimzi.io, kind: KafkaNodePool}
    - {group: kafka.strimzi.io, kind: KafkaTopic}
    # Redpanda
    - {group: cluster.redpanda.com, kind: Redpanda}
    - {group: cluster.redpanda.com, kind: Topic}
    # RabbitMQ
    - {group: rabbitmq.com, kind: RabbitmqCluster}

import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/**
 * The active users on Kafka Streams, with RocksDB state and exactly once.
 *
 * <p>The topic must be keyed by user, which saves a repartition. The store's cache holds every user, so RocksDB and the
 * changelog see a user once a commit. A task builds all its rows in one scan, at the end of its partition.
 */
public final class KafkaStreamsPeer {
    private static final String STORE = "active-days";

    private final Replay replay;
    private final Map<Integer, Long> lastOffsets;
    private final Map<Integer, Checksums> finishedPartitions = new ConcurrentHashMap<>();
    private final CompletableFuture<Void> finished = new CompletableFuture<>();

    private KafkaStreamsPeer(Replay replay) throws Exception {
        this.replay = replay;
        lastOffsets = lastOffsets(replay);
    }

    public static void main(String[] arguments) throws Exception {
        new KafkaStreamsPeer(Replay.of(arguments)).run();
    }

    private void run() throws Exception {
        var store = Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore(STORE), Serdes.Bytes(), Serdes.ByteArray());
        Topology topology = new Topology()
                .addSource("events", Serdes.Bytes().deserializer(), Serdes.ByteArray().deserializer(), replay.topic())
                .addProcessor("cumulate", Cumulate::new, "events")
                .addStateStore(store.withCachingEnabled(), "cumulate");
        try (KafkaStreams streams = new KafkaStreams(topology, settings())) {
            streams.setUncaughtExceptionHandler(error -> {
                finished.completeExceptionally(error);
                return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
            });
            streams.start();
            finished.get();
        }
        finishedPartitions.values().forEach(checksums -> checksums.lines().forEach(System.out::println));
    }

    private Properties settings() {
        Properties settings = new Properties();
        settings.put(StreamsConfig.APPLICATION_ID_CONFIG, "bench-" + UUID.randomUUID());
        settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, replay.brokers());
        settings.put(StreamsConfig.STATE_DIR_CONFIG, Path.of("state").toAbsolutePath().toString());
        settings.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
        settings.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, Replay.CHECKPOINT_EVERY.toMillis());
        settings.put(StreamsConfig.NUM_STREAM_THREADS_CONFIG, Math.min(Replay.THREADS, lastOffsets.size()));
        settings.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, 1L << 30);
        settings.put(StreamsConfig.MAX_TASK_IDLE_MS_CONFIG, StreamsConfig.MAX_TASK_IDLE_MS_DISABLED);
        settings.put(StreamsConfig.ENABLE_METRICS_PUSH_CONFIG, false);
        // Above a poll's size, or the partition would be paused after each one.
        settings.put("buffered.records.per.partition", 100_000);
        Replay.CONSUMER_SETTINGS.forEach((name, value) -> settings.put(StreamsConfig.consumerPrefix(name), value));
        // A new thread learns of a rebalance from a heartbeat, and by default waits three seconds for one.
        settings.put(StreamsConfig.consumerPrefix("heartbeat.interval.ms"), 200);
        settings.put(StreamsConfig.producerPrefix("compression.type"), "lz4");
        settings.put(StreamsConfig.producerPrefix("batch.size"), 512 << 10);
        // The last scan runs inside a transaction.
        settings.put(StreamsConfig.producerPrefix("transaction.timeout.ms"), 600_000);
        return settings;
    }

    /** Of the partitions that have records. The topic must be free of transactions, whose markers take offsets. */
    private static Map<Integer, Long> lastOffsets(Replay replay) throws Exception {
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", replay.brokers()))) {
            var topic = admin.describeTopics(List.of(replay.topic())).allTopicNames().get().get(replay.topic());
            Map<TopicPartition, OffsetSpec> ends = new HashMap<>();
            topic.partitions().forEach(it -> ends.put(new TopicPartition(topic.name(), it.partition()), OffsetSpec.latest()));
            Map<Integer, Long> lastOffsets = new HashMap<>();
            admin.listOffsets(ends).all().get().forEach((partition, end) -> {
                if (end.offset() > 0) {
                    lastOffsets.put(partition.partition(), end.offset() - 1);
                }
            });
            return lastOffsets;
        }
    }

    private final class Cumulate implements Processor<Bytes, byte[], Void, Void> {
        private ProcessorContext<Void, Void> context;
        private KeyValueStore<Bytes, byte[]> users;
        private long lastOffset;

        @Override
        public void init(ProcessorContext<Void, Void> context) {
            this.context = context;
            users = context.getStateStore(STORE);
            lastOffset = lastOffsets.getOrDefault(context.taskId().partition(), -1L);
        }

        @Override
        public void process(Record<Bytes, byte[]> record) {
            users.put(record.key(), ActiveDays.add(users.get(record.key()), Event.parse(record.value())));
            if (context.recordMetadata().orElseThrow().offset() == lastOffset) {
                buildRows();
            }
        }

        private void buildRows() {
            Checksums checksums = replay.newChecksums();
            try (var all = users.all()) {
                all.forEachRemaining(user ->
                        checksums.addUser(Long.parseLong(new String(user.key.get(), StandardCharsets.UTF_8)), user.value));
            }
            finishedPartitions.put(context.taskId().partition(), checksums);
            if (finishedPartitions.size() == lastOffsets.size()) {
                finished.complete(null);
            }
        }
    }
}

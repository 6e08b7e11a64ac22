import it.unimi.dsi.fastutil.longs.Long2ObjectMaps;
import it.unimi.dsi.fastutil.longs.Long2ObjectOpenHashMap;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.common.typeutils.base.array.BytePrimitiveArraySerializer;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.runtime.state.KeyedStateBackend;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.runtime.state.VoidNamespaceSerializer;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * The active users on Flink, with exactly-once checkpoints. The last argument is the state back end: rocksdb or hashmap.
 *
 * <p>Events are folded by user before the shuffle, so the state sees a user once a checkpoint. All rows are built in
 * one scan, at the end of the topic.
 */
public final class FlinkPeer {
    private FlinkPeer() {}

    public static void main(String[] arguments) throws Exception {
        Replay replay = Replay.of(arguments);
        var source = KafkaSource.<Event>builder()
                .setBootstrapServers(replay.brokers())
                .setTopics(replay.topic())
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setBounded(OffsetsInitializer.latest())
                .setProperty("register.consumer.metrics", "false")
                .setProperty("enable.metrics.push", "false")
                .setValueOnlyDeserializer(new Parse());
        Replay.CONSUMER_SETTINGS.forEach(source::setProperty);

        TypeInformation<Tuple2<Long, byte[]>> userDays = Types.TUPLE(Types.LONG, Types.PRIMITIVE_ARRAY(Types.BYTE));
        var flink = StreamExecutionEnvironment.createLocalEnvironment(Replay.THREADS, settings(arguments[4]));
        flink.fromSource(source.build(), WatermarkStrategy.noWatermarks(), "events")
                .transform("fold", userDays, new Fold())
                .keyBy(user -> user.f0, Types.LONG)
                .transform("cumulate", Types.STRING, new Cumulate(replay))
                .print();
        flink.execute();
    }

    private static Configuration settings(String backend) {
        Map<String, String> settings = new HashMap<>();
        settings.put("state.backend.type", backend);
        settings.put("execution.checkpointing.interval", Replay.CHECKPOINT_EVERY.toMillis() + " ms");
        settings.put("execution.checkpointing.dir", Path.of("checkpoints").toUri().toString());
        settings.put("execution.checkpointing.incremental", "true");
        settings.put("state.backend.rocksdb.use-bloom-filter", "true");
        settings.put("state.backend.rocksdb.compression.per.level", "NO_COMPRESSION");
        // RocksDB's memory. A local environment would give it 128 MiB.
        settings.put("taskmanager.memory.managed.size", "1 gb");
        settings.put("pipeline.object-reuse", "true");
        // A failure must end the run, or its time would count as Flink's.
        settings.put("restart-strategy.type", "none");
        for (String address : new String[] {"rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host"}) {
            settings.put(address, "127.0.0.1");
        }
        return Configuration.fromMap(settings);
    }

    private static final class Parse extends AbstractDeserializationSchema<Event> {
        @Override
        public Event deserialize(byte[] json) {
            return Event.parse(json);
        }
    }

    /** Holds nothing across a checkpoint, so it needs no state. Flink SQL's local aggregation works the same way. */
    private static final class Fold extends AbstractStreamOperator<Tuple2<Long, byte[]>>
            implements OneInputStreamOperator<Event, Tuple2<Long, byte[]>>, BoundedOneInput {
        private final Long2ObjectOpenHashMap<byte[]> users = new Long2ObjectOpenHashMap<>();

        @Override
        public void processElement(StreamRecord<Event> record) {
            Event event = record.getValue();
            byte[] before = users.get(event.user());
            byte[] after = ActiveDays.add(before, event);
            if (after != before) {
                users.put(event.user(), after);
            }
        }

        @Override
        public void prepareSnapshotPreBarrier(long checkpoint) {
            flush();
        }

        @Override
        public void endInput() {
            flush();
        }

        private void flush() {
            for (var user : Long2ObjectMaps.fastIterable(users)) {
                output.collect(new StreamRecord<>(Tuple2.of(user.getLongKey(), user.getValue())));
            }
            users.clear();
        }
    }

    private static final class Cumulate extends AbstractStreamOperator<String>
            implements OneInputStreamOperator<Tuple2<Long, byte[]>, String>, BoundedOneInput {
        private final ValueStateDescriptor<byte[]> descriptor =
                new ValueStateDescriptor<>("active-days", BytePrimitiveArraySerializer.INSTANCE);
        private final Replay replay;
        private transient ValueState<byte[]> days;

        Cumulate(Replay replay) {
            this.replay = replay;
        }

        @Override
        public void open() throws Exception {
            days = getPartitionedState(descriptor);
        }

        @Override
        public void processElement(StreamRecord<Tuple2<Long, byte[]>> record) throws Exception {
            days.update(ActiveDays.merge(days.value(), record.getValue().f1));
        }

        /** A scan is cheaper than a timer for each user, which every checkpoint would have to save. */
        @Override
        public void endInput() throws Exception {
            Checksums checksums = replay.newChecksums();
            KeyedStateBackend<Long> users = getKeyedStateBackend();
            users.applyToAllKeys(
                    VoidNamespace.INSTANCE,
                    VoidNamespaceSerializer.INSTANCE,
                    descriptor,
                    (user, state) -> checksums.addUser(user, state.value()));
            checksums.lines().forEach(line -> output.collect(new StreamRecord<>(line)));
        }
    }
}

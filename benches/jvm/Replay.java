import java.io.Serializable;
import java.time.Duration;
import java.time.LocalDate;
import java.util.Map;

/** The job that every peer is given, from its first arguments: BROKERS TOPIC FIRST_DAY LAST_DAY. */
record Replay(String brokers, String topic, int firstDay, int lastDay) implements Serializable {
    /** As often as dayroll does by default. */
    static final Duration CHECKPOINT_EVERY = Duration.ofSeconds(10);

    static final int THREADS = Runtime.getRuntime().availableProcessors();

    /** Fewer and larger fetches than by default. */
    static final Map<String, String> CONSUMER_SETTINGS = Map.of(
            "max.poll.records", "10000",
            "max.partition.fetch.bytes", String.valueOf(4 << 20),
            "receive.buffer.bytes", "-1");

    static Replay of(String[] arguments) {
        return new Replay(arguments[0], arguments[1], day(arguments[2]), day(arguments[3]));
    }

    Checksums newChecksums() {
        return new Checksums(firstDay, lastDay);
    }

    private static int day(String date) {
        return (int) LocalDate.parse(date).toEpochDay();
    }
}

import com.alibaba.fastjson2.JSONReader;
import com.alibaba.fastjson2.util.Fnv;

/** The three fields of an event that the job needs. The day counts from 1970, in UTC. */
public record Event(long user, int day, int kind) {
    /** How many kinds have a metric: like, comment and share, numbered in that order. */
    static final int KINDS = 3;

    static final int OTHER_KIND = -1;

    // The reader hashes names and short values where they lie, which saves making strings of them.
    private static final long USER_ID = Fnv.hashCode64("user_id");
    private static final long EVENT_TYPE = Fnv.hashCode64("event_type");
    private static final long EVENT_TIME = Fnv.hashCode64("event_time");
    private static final long LIKE = Fnv.hashCode64("like");
    private static final long COMMENT = Fnv.hashCode64("comment");
    private static final long SHARE = Fnv.hashCode64("share");

    /** Reads no further than the last of the three fields. */
    static Event parse(byte[] json) {
        long user = 0;
        int day = 0;
        int kind = OTHER_KIND;
        try (JSONReader reader = JSONReader.of(json)) {
            reader.nextIfObjectStart();
            for (int missing = 3; missing > 0; ) {
                if (reader.nextIfObjectEnd()) {
                    throw new IllegalArgumentException("an event lacks user_id, event_type or event_time");
                }
                long name = reader.readFieldNameHashCode();
                if (name == USER_ID) {
                    user = reader.readInt64Value();
                } else if (name == EVENT_TYPE) {
                    long type = reader.readValueHashCode();
                    kind = type == LIKE ? 0 : type == COMMENT ? 1 : type == SHARE ? 2 : OTHER_KIND;
                } else if (name == EVENT_TIME) {
                    day = (int) Math.floorDiv(reader.readOffsetDateTime().toEpochSecond(), 86_400);
                } else {
                    reader.skipValue();
                    continue;
                }
                missing--;
            }
        }
        return new Event(user, day, kind);
    }
}

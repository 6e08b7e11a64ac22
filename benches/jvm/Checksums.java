import java.time.LocalDate;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;

/**
 * Takes the place of a sink: keeps a count and a sum of hashes of each day's rows.
 *
 * <p>The hash covers every column, and is one that SQL computes quickly too: see sql/checksums.sql.
 */
final class Checksums implements Consumer<Snapshot> {
    private static final long PRIME = 2_147_483_647;
    private static final int[] WEIGHTS = new int[Snapshot.LENGTH];

    static {
        for (int age = 0; age < WEIGHTS.length; age++) {
            WEIGHTS[age] = (age + 1) * (age + 1) * (age + 1);
        }
    }

    private final int lastDay;
    private final long[] rowsByAge;
    private final long[] hashesByAge;

    Checksums(int firstDay, int lastDay) {
        this.lastDay = lastDay;
        rowsByAge = new long[lastDay - firstDay + 1];
        hashesByAge = new long[rowsByAge.length];
    }

    void addUser(long user, byte[] days) {
        Snapshot.forEach(user, days, lastDay, this);
    }

    @Override
    public void accept(Snapshot row) {
        long hash = mix(0, row.user);
        hash = mix(hash, row.arrays[0][0] + (row.weekSums[0] > 0 ? 2 : 0) + (row.monthSums[0] > 0 ? 4 : 0));
        for (int array = 0; array < row.arrays.length; array++) {
            long weighted = row.length;
            for (int age = 0; age < Snapshot.LENGTH; age++) {
                weighted += (long) WEIGHTS[age] * row.arrays[array][age];
            }
            hash = mix(hash, weighted);
            if (array > 0) {
                hash = mix(mix(hash, row.weekSums[array]), row.monthSums[array]);
            }
        }
        rowsByAge[lastDay - row.day]++;
        // Squared, or values could move between users without changing the sum.
        hashesByAge[lastDay - row.day] += hash * hash % PRIME;
    }

    /** The benchmark adds up the lines of each day. */
    List<String> lines() {
        List<String> lines = new ArrayList<>();
        for (int age = 0; age < rowsByAge.length; age++) {
            lines.add("checksum " + LocalDate.ofEpochDay(lastDay - age) + " " + rowsByAge[age] + " " + hashesByAge[age]);
        }
        return lines;
    }

    private static long mix(long hash, long value) {
        return (hash * 48_271 + value) % PRIME;
    }
}

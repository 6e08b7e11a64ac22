import java.util.function.Consumer;

/** A row of active_users_cumulated. One object serves for all of a user's rows, and moves on a day at a time. */
final class Snapshot {
    static final int LENGTH = 30;
    private static final int WEEK = 7;

    final long user;
    int day;
    /** How much of each array is in use; the rest is zeros. */
    int length;
    /** Activity, and then each kind, newest day first. */
    final int[][] arrays = new int[1 + Event.KINDS][LENGTH];
    /** The sums of each array's first 7 days, and of all 30. Activity's give the weekly and monthly flags. */
    final long[] weekSums = new long[arrays.length];

    final long[] monthSums = new long[arrays.length];

    private Snapshot(long user) {
        this.user = user;
    }

    /** Builds the user's row for each day from the first active one to lastDay. */
    static void forEach(long user, byte[] days, int lastDay, Consumer<Snapshot> sink) {
        Snapshot row = new Snapshot(user);
        int cell = 0;
        for (row.day = ActiveDays.day(days, 0); row.day <= lastDay; row.day++) {
            boolean isActive = cell < ActiveDays.cells(days) && ActiveDays.day(days, cell) == row.day;
            row.length = Math.min(row.length + 1, LENGTH);
            row.prepend(0, isActive ? 1 : 0);
            for (int kind = 0; kind < Event.KINDS; kind++) {
                row.prepend(1 + kind, isActive ? ActiveDays.count(days, cell, kind) : 0);
            }
            cell += isActive ? 1 : 0;
            sink.accept(row);
        }
    }

    private void prepend(int array, int value) {
        int[] values = arrays[array];
        weekSums[array] += value - values[WEEK - 1];
        monthSums[array] += value - values[LENGTH - 1];
        System.arraycopy(values, 0, values, 1, LENGTH - 1);
        values[0] = value;
    }
}

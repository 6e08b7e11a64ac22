import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteOrder;

/**
 * A user's state: a cell for each active day, oldest first, of the day and a count for each kind.
 *
 * <p>It is read and changed as the bytes that the stores keep, so that no event pays for serializing. Null is a user
 * with no days. A method that changes the bytes returns them, in a new array if they grew.
 */
final class ActiveDays {
    private static final int CELL_BYTES = Integer.BYTES * (1 + Event.KINDS);
    private static final VarHandle INT = MethodHandles.byteArrayViewVarHandle(int[].class, ByteOrder.LITTLE_ENDIAN);

    private ActiveDays() {}

    static int cells(byte[] days) {
        return days == null ? 0 : days.length / CELL_BYTES;
    }

    static int day(byte[] days, int cell) {
        return (int) INT.get(days, cell * CELL_BYTES);
    }

    static int count(byte[] days, int cell, int kind) {
        return (int) INT.get(days, countOffset(cell, kind));
    }

    static byte[] add(byte[] days, Event event) {
        int cell = cellsBefore(days, event.day());
        days = withCell(days, cell, event.day());
        if (event.kind() != Event.OTHER_KIND) {
            increase(days, cell, event.kind(), 1);
        }
        return days;
    }

    static byte[] merge(byte[] days, byte[] more) {
        if (days == null) {
            return more;
        }
        for (int from = 0; from < cells(more); from++) {
            int cell = cellsBefore(days, day(more, from));
            days = withCell(days, cell, day(more, from));
            for (int kind = 0; kind < Event.KINDS; kind++) {
                increase(days, cell, kind, count(more, from, kind));
            }
        }
        return days;
    }

    /** Searches from the newest, where nearly every event belongs. */
    private static int cellsBefore(byte[] days, int day) {
        int cell = cells(days);
        while (cell > 0 && day(days, cell - 1) >= day) {
            cell--;
        }
        return cell;
    }

    private static byte[] withCell(byte[] days, int cell, int day) {
        if (cell < cells(days) && day(days, cell) == day) {
            return days;
        }
        byte[] grown = new byte[(cells(days) + 1) * CELL_BYTES];
        int offset = cell * CELL_BYTES;
        if (days != null) {
            System.arraycopy(days, 0, grown, 0, offset);
            System.arraycopy(days, offset, grown, offset + CELL_BYTES, days.length - offset);
        }
        INT.set(grown, offset, day);
        return grown;
    }

    private static void increase(byte[] days, int cell, int kind, int amount) {
        INT.set(days, countOffset(cell, kind), count(days, cell, kind) + amount);
    }

    private static int countOffset(int cell, int kind) {
        return cell * CELL_BYTES + (1 + kind) * Integer.BYTES;
    }
}

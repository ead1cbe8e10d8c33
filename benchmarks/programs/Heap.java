/**
 * Fills a heap with small arrays, replaces half, and reads at random. With READ_ONCE set, it reads
 * each array once, in order. Usage: Heap MIB
 */
public class Heap {
    static long state = 1;

    static int next() {
        state = state * 6364136223846793005L + 1442695040888963407L;
        return (int) (state >>> 33);
    }

    static long[] newBlock() {
        long[] block = new long[2 + next() % 128];
        block[1] += next();
        return block;
    }

    public static void main(String[] arguments) {
        long[][] table = new long[(int) ((Long.parseLong(arguments[0]) << 20) / 540)][];
        for (int index = 0; index < table.length; index++) table[index] = newBlock();
        for (int index = 0; index < table.length; index += 2) table[index] = newBlock();
        System.gc();
        long sum = 0;
        if (System.getenv("READ_ONCE") != null) {
            for (long[] block : table) sum += block[1];
        } else {
            for (long step = 0; step < 8L * table.length; step++) {
                sum += table[(int) ((next() + sum) % table.length)][1];
            }
        }
        System.out.println(sum);
    }
}

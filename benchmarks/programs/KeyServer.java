import java.io.*;
import java.net.*;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.atomic.AtomicLong;

/** A sorted map behind the part of memcached's protocol that key_client.c speaks. */
public class KeyServer {
    static final ConcurrentSkipListMap<Long, String> VALUES = new ConcurrentSkipListMap<>();
    static final AtomicLong HITS = new AtomicLong();

    public static void main(String[] arguments) throws IOException {
        int port = Integer.parseInt(arguments[0]);
        try (ServerSocket listener = new ServerSocket(port, 50, InetAddress.getLoopbackAddress())) {
            while (true) {
                Socket client = listener.accept();
                new Thread(() -> serve(client)).start();
            }
        }
    }

    static void serve(Socket client) {
        try (client) {
            client.setTcpNoDelay(true);
            var ascii = StandardCharsets.ISO_8859_1;
            var in = new BufferedReader(new InputStreamReader(client.getInputStream(), ascii));
            var out = new BufferedWriter(new OutputStreamWriter(client.getOutputStream(), ascii));
            for (String line; (line = in.readLine()) != null; ) {
                String[] words = line.split(" ");
                if (words[0].equals("set")) {
                    VALUES.put(Long.valueOf(words[1]), in.readLine());
                    continue;
                }
                if (words[0].equals("stats"))
                    out.write("STAT get_hits " + HITS.get() + "\r\n");
                for (int at = 1; at < words.length; at++)
                    out.write("VALUE\r\n" + VALUES.get(Long.valueOf(words[at])) + "\r\n");
                HITS.addAndGet(words.length - 1);
                out.write("END\r\n");
                out.flush();
            }
        } catch (IOException gone) {
            // The client has left.
        }
    }
}

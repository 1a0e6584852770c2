import static java.nio.charset.StandardCharsets.US_ASCII;

import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.SerializationFeature;
import java.io.FileReader;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.security.SecureRandom;
import java.util.Arrays;
import java.util.Base64;
import java.util.Map;
import java.util.Optional;
import java.util.Properties;
import java.util.Set;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import net.jpountz.xxhash.XXHash64;
import net.jpountz.xxhash.XXHashFactory;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.StreamPartitioner;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.apache.kafka.streams.state.Stores;
import org.rocksdb.BlockBasedTableConfig;
import org.rocksdb.BloomFilter;
import org.rocksdb.Options;

/**
 * A lean guard, as a Kafka team would write one: fingerprint, repartition, resend check, path walk,
 * counter and signed token, on RocksDB and exactly once. Its argument is a properties file.
 */
public class OnKafkaStreams {
    private static final String TOKEN = "ce_lineagetoken", STORE = "lineages";
    private static final int HASH = 16, TICKET = 24;
    private static final long NONE = -1;
    private static final byte SOUND = 0, BAD_JSON = 1, BAD_TOKEN = 2;
    private static final byte[] SECRET = SecureRandom.getSeed(32), NOTHING = {};
    private static final Properties SETTINGS = new Properties();

    public static void main(String[] arguments) throws Exception {
        try (var file = new FileReader(arguments[0])) {
            SETTINGS.load(file);
        }
        var name = SETTINGS.getProperty("application.id");
        StreamPartitioner<byte[], byte[]> toItsHome =
                (topic, key, value, count) -> Optional.of(Set.of(ByteBuffer.wrap(value).getInt()));
        var store = Stores.keyValueStoreBuilder(
                Stores.persistentKeyValueStore(STORE), Serdes.Bytes(), Serdes.ByteArray());
        var topology = new Topology()
                .addSource("raw", SETTINGS.getProperty("guard.inputs").split(","))
                .addProcessor("stamp", Stamp::new, "raw")
                .addSink("stamped", name + ".journal", toItsHome, "stamp")
                .addSource("journal", name + ".journal")
                .addProcessor("judge", Judge::new, "journal")
                .addStateStore(store, "judge");
        for (var ruling : Set.of("delivered", "suppressed-loop", "budget-exhausted", "rejected")) {
            topology.addSink(ruling, name + "." + ruling, "judge");
        }
        new KafkaStreams(topology, SETTINGS).start();
    }

    /** Writes the cause's ticket, a fault, the event's key and its identity before the payload. */
    static class Stamp extends ContextualProcessor<byte[], byte[], byte[], byte[]> {
        private static final XXHash64 XXHASH = XXHashFactory.fastestJavaInstance().hash64();
        private static final ObjectMapper JSON = new ObjectMapper()
                .enable(DeserializationFeature.USE_BIG_DECIMAL_FOR_FLOATS)
                .enable(SerializationFeature.ORDER_MAP_ENTRIES_BY_KEYS);
        private final Signer signer = new Signer();
        private final int partitions = number("guard.partitions");

        @Override
        public void process(Record<byte[], byte[]> record) {
            var headers = record.headers();
            byte[] token = header(headers, TOKEN), ticket = signer.verify(token), fingerprint;
            byte fault = ticket == null && token.length > 0 ? BAD_TOKEN : SOUND;
            try {
                fingerprint = fingerprint(record.value());
            } catch (IOException error) {
                fingerprint = NOTHING;
                fault = BAD_JSON;
            }
            if (ticket == null) {
                int home = Math.floorMod(Arrays.hashCode(record.key()), partitions);
                ticket = ticket(home, NONE, NONE, -1);
            }
            var key = signer.hash(header(headers, "ce_type"), header(headers, "ce_subject"), fingerprint);
            var identity = signer.hash(header(headers, "ce_source"), header(headers, "ce_id"), key, token);
            var stamped = ByteBuffer.allocate(TICKET + 1 + 2 * HASH + record.value().length)
                    .put(ticket).put(fault).put(key).put(identity).put(record.value());
            headers.remove(TOKEN);
            context().forward(record.withValue(stamped.array()));
        }

        private static byte[] fingerprint(byte[] payload) throws IOException {
            var data = JSON.readValue(payload, Map.class);
            data.remove("updated_at");
            var text = JSON.writeValueAsBytes(data);
            return ByteBuffer.allocate(HASH)
                    .putLong(XXHASH.hash(text, 0, text.length, 0))
                    .putLong(XXHASH.hash(text, 0, text.length, 1))
                    .array();
        }
    }

    /** Keeps each identity, each lineage's count, and each delivered event's parent and key. */
    static class Judge extends ContextualProcessor<byte[], byte[], byte[], byte[]> {
        private final Signer signer = new Signer();
        private final int mostEvents = number("guard.events");
        private KeyValueStore<Bytes, byte[]> store;

        @Override
        public void init(ProcessorContext<byte[], byte[]> context) {
            super.init(context);
            store = context.getStateStore(STORE);
        }

        @Override
        public void process(Record<byte[], byte[]> record) {
            var stamped = ByteBuffer.wrap(record.value());
            long offset = context().recordMetadata().orElseThrow().offset();
            int home = stamped.getInt();
            long named = stamped.getLong(), cause = stamped.getLong();
            long root = cause == NONE ? offset : named;
            int depth = stamped.getInt() + 1;
            byte fault = stamped.get();
            byte[] key = take(stamped, HASH), identity = take(stamped, HASH);
            var event = record.withValue(take(stamped, stamped.remaining()));

            if (store.putIfAbsent(Bytes.wrap(identity), NOTHING) != null) {
                refuse(event, "rejected", "duplicate");
            } else if (fault != SOUND) {
                refuse(event, "rejected", fault == BAD_JSON ? "bad-json" : "bad-token");
            } else if (isOnPath(key, cause)) {
                refuse(event, "suppressed-loop", "loop");
            } else if (!count(root, cause == NONE)) {
                refuse(event, "budget-exhausted", "events");
            } else {
                store.put(place('n', offset), ByteBuffer.allocate(8 + HASH).putLong(cause).put(key).array());
                event.headers().add(TOKEN, signer.sign(ticket(home, root, offset, depth)));
                context().forward(event, "delivered");
            }
        }

        private boolean isOnPath(byte[] key, long cause) {
            for (long at = cause; at != NONE; ) {
                var node = store.get(place('n', at));
                if (Arrays.equals(node, 8, 8 + HASH, key, 0, HASH)) {
                    return true;
                }
                at = ByteBuffer.wrap(node).getLong();
            }
            return false;
        }

        /** Returns whether the lineage had room. */
        private boolean count(long root, boolean isRoot) {
            var lineage = place('l', root);
            int events = isRoot ? 0 : ByteBuffer.wrap(store.get(lineage)).getInt();
            if (events >= mostEvents) {
                return false;
            }
            store.put(lineage, ByteBuffer.allocate(4).putInt(events + 1).array());
            return true;
        }

        private void refuse(Record<byte[], byte[]> event, String ruling, String reason) {
            event.headers().add("ce_lineagereason", reason.getBytes(US_ASCII));
            context().forward(event, ruling);
        }

        private static Bytes place(char kind, long offset) {
            return Bytes.wrap(ByteBuffer.allocate(9).put((byte) kind).putLong(offset).array());
        }

        private static byte[] take(ByteBuffer buffer, int length) {
            var part = new byte[length];
            buffer.get(part);
            return part;
        }
    }

    static class Signer {
        private final Mac mac;

        Signer() {
            try {
                mac = Mac.getInstance("HmacSHA256");
                mac.init(new SecretKeySpec(SECRET, "HmacSHA256"));
            } catch (GeneralSecurityException error) {
                throw new IllegalStateException(error);
            }
        }

        byte[] hash(byte[]... parts) {
            for (var part : parts) {
                mac.update(ByteBuffer.allocate(4).putInt(part.length).array());
                mac.update(part);
            }
            return Arrays.copyOf(mac.doFinal(), HASH);
        }

        byte[] sign(byte[] ticket) {
            var signed = ByteBuffer.allocate(TICKET + HASH).put(ticket).put(hash(ticket));
            return Base64.getUrlEncoder().encode(signed.array());
        }

        /** The token's ticket, or null. */
        byte[] verify(byte[] token) {
            byte[] signed;
            try {
                signed = Base64.getUrlDecoder().decode(token);
            } catch (IllegalArgumentException error) {
                return null;
            }
            if (signed.length != TICKET + HASH) {
                return null;
            }
            var ticket = Arrays.copyOf(signed, TICKET);
            var claimed = Arrays.copyOfRange(signed, TICKET, signed.length);
            return MessageDigest.isEqual(claimed, hash(ticket)) ? ticket : null;
        }
    }

    /** A resend check nearly always misses, which a filter answers with no read. */
    public static class WithBloomFilter implements RocksDBConfigSetter {
        @Override
        public void setConfig(String store, Options options, Map<String, Object> settings) {
            var table = (BlockBasedTableConfig) options.tableFormatConfig();
            options.setTableFormatConfig(table.setFilterPolicy(new BloomFilter(10)));
            options.setMemtablePrefixBloomSizeRatio(0.02).setMemtableWholeKeyFiltering(true);
        }

        @Override
        public void close(String store, Options options) {}
    }

    private static byte[] ticket(int home, long root, long event, int depth) {
        return ByteBuffer.allocate(TICKET).putInt(home).putLong(root).putLong(event).putInt(depth).array();
    }

    private static byte[] header(Headers headers, String name) {
        var found = headers.lastHeader(name);
        return found == null ? NOTHING : found.value();
    }

    private static int number(String setting) {
        return Integer.parseInt(SETTINGS.getProperty(setting));
    }
}

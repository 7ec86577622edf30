import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.time.LocalDate;
import java.util.Arrays;
import java.util.Locale;
import java.util.Map;
import java.util.Properties;
import java.util.Scanner;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.apache.kafka.streams.state.Stores;
import org.rocksdb.BlockBasedTableConfig;
import org.rocksdb.Cache;
import org.rocksdb.HashLinkedListMemTableConfig;
import org.rocksdb.LRUCache;
import org.rocksdb.Options;

/**
 * A history at day grain in Kafka Streams, for streams.py. The arguments are the brokers, the input topic, and
 * each partition's end offset. For each output topic named on standard input, it works off the input from empty
 * state, and prints the seconds and the CPU seconds from RUNNING until the last offset is committed.
 *
 * <p>A version's key is the event's key and the start day. Its value is the end day, and the row's JSON values with
 * a comma after each. Days are counted from 1970, in four bytes.
 */
public final class Streams {
    private static final String STORE = "open";
    private static final int OPEN = (int) LocalDate.of(9999, 12, 31).toEpochDay();

    private Streams() {}

    /** What the job needs of a Debezium event. One is reused for a whole partition. */
    private static final class Change {
        private static final JsonFactory JSON = new JsonFactory();

        // Empty for a delete.
        ByteBuffer row = ByteBuffer.allocate(0);
        long position;
        int indexInEvent;
        int day;

        void read(byte[] event) {
            row = row.capacity() < event.length ? ByteBuffer.allocate(event.length) : row.clear();
            try (JsonParser json = JSON.createParser(event)) {
                json.nextToken();
                for (int missing = 2; missing > 0; ) {
                    String name = json.nextFieldName();
                    json.nextToken();
                    switch (name) {
                        case "after" -> readRow(json, event);
                        case "source" -> readSource(json);
                        default -> {
                            json.skipChildren();
                            continue;
                        }
                    }
                    missing--;
                }
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        /** Copies the values as they are written, so that none is converted or encoded again. */
        private void readRow(JsonParser json, byte[] event) throws IOException {
            if (!json.isExpectedStartObjectToken()) {
                return;
            }
            while (json.nextFieldName() != null) {
                json.nextToken();
                int start = (int) json.currentTokenLocation().getByteOffset();
                json.finishToken();
                row.put(event, start, (int) json.currentLocation().getByteOffset() - start).put((byte) ',');
            }
        }

        private void readSource(JsonParser json) throws IOException {
            position = 0;
            for (String name; (name = json.nextFieldName()) != null; ) {
                json.nextToken();
                switch (name) {
                    case "ts_ms" -> day = (int) (json.getLongValue() / 86_400_000);
                    case "file" -> {
                        String file = json.getText();
                        position |= Long.parseLong(file, file.lastIndexOf('.') + 1, file.length(), 10) << 32;
                    }
                    case "pos" -> position |= json.getLongValue();
                    case "row" -> indexInEvent = json.getIntValue();
                    default -> json.skipChildren();
                }
            }
        }
    }

    /** A key's latest state, as it is stored. A deleted key keeps its position, and has an empty row. */
    private record Latest(byte[] bytes) {
        private static final int INDEX = 8;
        private static final int START = 12;
        private static final int ROW = 16;

        static Latest of(Change change, int start) {
            int length = change.row.position();
            return new Latest(ByteBuffer.allocate(ROW + length)
                    .putLong(change.position)
                    .putInt(change.indexInEvent)
                    .putInt(start)
                    .put(change.row.array(), 0, length)
                    .array());
        }

        boolean isBefore(Change change) {
            ByteBuffer head = ByteBuffer.wrap(bytes);
            long position = head.getLong(0);
            return position == change.position ? head.getInt(INDEX) < change.indexInEvent : position < change.position;
        }

        boolean hasRowOf(Change change) {
            return Arrays.equals(bytes, ROW, bytes.length, change.row.array(), 0, change.row.position());
        }

        boolean isDeleted() {
            return bytes.length == ROW;
        }

        int start() {
            return ByteBuffer.wrap(bytes).getInt(START);
        }

        byte[] endingOn(int day) {
            int length = bytes.length - ROW;
            return ByteBuffer.allocate(Integer.BYTES + length).putInt(day).put(bytes, ROW, length).array();
        }
    }

    private static final class Zip implements Processor<Bytes, byte[], byte[], byte[]> {
        private final Change change = new Change();
        private final long[] ends;
        private final CountDownLatch unread;
        private ProcessorContext<byte[], byte[]> context;
        private KeyValueStore<Bytes, byte[]> store;

        Zip(long[] ends, CountDownLatch unread) {
            this.ends = ends;
            this.unread = unread;
        }

        @Override
        public void init(ProcessorContext<byte[], byte[]> context) {
            this.context = context;
            store = context.getStateStore(STORE);
        }

        @Override
        public void process(Record<Bytes, byte[]> event) {
            if (event.value() != null) {
                change.read(event.value());
                apply(event);
            }
            // So that the end does not wait for the commit interval.
            if (context.recordMetadata().orElseThrow().offset() + 1 == ends[context.taskId().partition()]) {
                context.commit();
                unread.countDown();
            }
        }

        private void apply(Record<Bytes, byte[]> event) {
            byte[] stored = store.get(event.key());
            Latest old = stored == null ? null : new Latest(stored);
            if (old != null && !old.isBefore(change)) {
                return;
            }
            if (old != null && old.hasRowOf(change)) {
                store.put(event.key(), Latest.of(change, old.start()).bytes());
                return;
            }
            int day = old == null ? change.day : Math.max(change.day, old.start());
            Latest next = Latest.of(change, day);
            store.put(event.key(), next.bytes());
            if (old != null && !old.isDeleted()) {
                if (old.start() < day) {
                    emit(event, old.start(), old.endingOn(day - 1));
                } else if (next.isDeleted()) {
                    emit(event, day, null);
                }
            }
            if (!next.isDeleted()) {
                emit(event, day, next.endingOn(OPEN));
            }
        }

        private void emit(Record<Bytes, byte[]> event, int start, byte[] version) {
            byte[] id = event.key().get();
            byte[] key = ByteBuffer.allocate(id.length + Integer.BYTES).put(id).putInt(start).array();
            context.forward(new Record<>(key, version, event.timestamp()));
        }
    }

    /** Streams already gives the tables a Bloom filter, and leaves them uncompressed. */
    public static final class Rocks implements RocksDBConfigSetter {
        private final Cache cache = new LRUCache(256 << 20);

        @Override
        public void setConfig(String store, Options options, Map<String, Object> settings) {
            // The job never scans, so a hash of the whole key can replace the skip list. That takes one writer.
            options.useCappedPrefixExtractor(64);
            options.setMemTableConfig(new HashLinkedListMemTableConfig().setBucketCount(1 << 20));
            options.setAllowConcurrentMemtableWrite(false);
            // Enough for the reference workload to need no flush or compaction.
            options.setWriteBufferSize(512 << 20);
            BlockBasedTableConfig tables = (BlockBasedTableConfig) options.tableFormatConfig();
            options.setTableFormatConfig(tables.setBlockCache(cache));
        }

        @Override
        public void close(String store, Options options) {
            cache.close();
        }
    }

    private static Properties settings(String brokers, String name) {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", brokers);
        settings.put("application.id", name);
        settings.put("state.dir", name);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("num.stream.threads", Runtime.getRuntime().availableProcessors());
        settings.put("rocksdb.config.setter", Rocks.class);
        // A commit stalls its thread until the producer has drained. The default is 100 ms.
        settings.put("commit.interval.ms", 10_000);
        settings.put("producer.transaction.timeout.ms", 120_000);
        // Few, large requests spare the broker, which shares the cores.
        settings.put("producer.batch.size", 512 << 10);
        settings.put("producer.linger.ms", 100);
        // On loopback, LZ4 and zstd cost more than they save.
        settings.put("producer.compression.type", "none");
        // Long runs of records between polls, without pausing the partition.
        settings.put("consumer.max.poll.records", 10_000);
        settings.put("buffered.records.per.partition", 20_000);
        settings.put("consumer.max.partition.fetch.bytes", 4 << 20);
        // The kernel sizes the sockets' buffers.
        settings.put("send.buffer.bytes", -1);
        settings.put("receive.buffer.bytes", -1);
        // There is no second input to wait for.
        settings.put("max.task.idle.ms", -1);
        return settings;
    }

    private static Topology topology(String input, String output, long[] ends, CountDownLatch unread) {
        // Without a record cache: keys seldom recur between commits, so it only adds work.
        var store = Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore(STORE), Serdes.Bytes(), Serdes.ByteArray());
        return new Topology()
                .addSource("events", Serdes.Bytes().deserializer(), Serdes.ByteArray().deserializer(), input)
                .addProcessor("zip", () -> new Zip(ends, unread), "events")
                .addStateStore(store.withLoggingEnabled(Map.of()), "zip")
                .addSink("history", output, new ByteArraySerializer(), new ByteArraySerializer(), "zip");
    }

    private static long committed(Admin admin, String group) throws Exception {
        var offsets = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get().values();
        return offsets.stream().filter(it -> it != null).mapToLong(OffsetAndMetadata::offset).sum();
    }

    private static Duration cpu() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow();
    }

    private static String run(String brokers, String input, String output, long[] ends) throws Exception {
        CountDownLatch running = new CountDownLatch(1);
        CountDownLatch unread = new CountDownLatch((int) Arrays.stream(ends).filter(end -> end > 0).count());
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", brokers));
                KafkaStreams job = new KafkaStreams(topology(input, output, ends, unread), settings(brokers, output))) {
            job.setStateListener((state, former) -> {
                if (state == KafkaStreams.State.RUNNING) {
                    running.countDown();
                } else if (state == KafkaStreams.State.ERROR) {
                    Runtime.getRuntime().halt(1);
                }
            });
            job.start();
            running.await();
            long began = System.nanoTime();
            Duration cpuBefore = cpu();
            unread.await();
            while (committed(admin, output) < Arrays.stream(ends).sum()) {
                Thread.sleep(10);
            }
            double seconds = (System.nanoTime() - began) / 1e9;
            return String.format(Locale.ROOT, "%.3f %.3f", seconds, cpu().minus(cpuBefore).toMillis() / 1e3);
        }
    }

    public static void main(String[] arguments) throws Exception {
        long[] ends = Arrays.stream(arguments).skip(2).mapToLong(Long::parseLong).toArray();
        for (Scanner outputs = new Scanner(System.in); outputs.hasNext(); ) {
            System.out.println(run(arguments[0], arguments[1], outputs.next(), ends));
        }
    }
}

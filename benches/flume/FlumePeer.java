import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.IntSupplier;
import org.apache.flume.Context;
import org.apache.flume.Event;
import org.apache.flume.Transaction;
import org.apache.flume.channel.file.FileChannel;
import org.apache.flume.conf.Configurables;
import org.apache.flume.event.EventBuilder;

/**
 * Drives Flume's file channel for the benchmark.
 *
 * <p>Arguments: directory, producers, consumers, batch size, body length, milliseconds. It prints
 * events per second, then the p50 and p99 of a transaction in microseconds.
 */
final class FlumePeer {
  private static final long WARM_UP_MS = 1000;

  private final FileChannel channel = new FileChannel();
  private final byte[][] bodies = new byte[32][];
  private final int batch;
  private final AtomicLong put = new AtomicLong();
  private final AtomicLong taken = new AtomicLong();

  private FlumePeer(String dir, int batch, int bodyLength) {
    this.batch = batch;
    Random random = new Random(1);
    for (int index = 0; index < bodies.length; index++) {
      bodies[index] = new byte[bodyLength];
      random.nextBytes(bodies[index]);
      ByteBuffer.wrap(bodies[index]).putInt(index);
    }
    channel.setName("peer");
    Map<String, String> settings =
        Map.of("checkpointDir", dir + "/checkpoint", "dataDirs", dir + "/data", "capacity", "2000000");
    Configurables.configure(channel, new Context(settings));
    channel.start();
  }

  private int putBatch() {
    Transaction tx = channel.getTransaction();
    tx.begin();
    for (int index = 0; index < batch; index++) {
      channel.put(EventBuilder.withBody(bodies[index % bodies.length]));
    }
    tx.commit();
    tx.close();
    put.addAndGet(batch);
    return batch;
  }

  private int takeBatch(int max) {
    Transaction tx = channel.getTransaction();
    tx.begin();
    int count = 0;
    for (Event event; count < max && (event = channel.take()) != null; count++) {
      if (!Arrays.equals(event.getBody(), bodies[ByteBuffer.wrap(event.getBody()).getInt()])) {
        throw new IllegalStateException("a body came back altered");
      }
    }
    tx.commit();
    tx.close();
    taken.addAndGet(count);
    return count;
  }

  private static Callable<List<Long>> worker(IntSupplier transaction, long millis) {
    return () -> {
      List<Long> latencies = new ArrayList<>();
      long end = System.nanoTime() + millis * 1_000_000;
      for (long start = System.nanoTime(); start < end; start = System.nanoTime()) {
        if (transaction.getAsInt() > 0) {
          latencies.add((System.nanoTime() - start) / 1000);
        }
      }
      return latencies;
    };
  }

  private String run(int producers, int consumers, long millis) throws Exception {
    List<Callable<List<Long>>> workers = new ArrayList<>();
    workers.addAll(Collections.nCopies(producers, worker(this::putBatch, millis)));
    workers.addAll(Collections.nCopies(consumers, worker(() -> takeBatch(batch), millis)));
    AtomicLong counted = consumers > 0 ? taken : put;
    ExecutorService pool = Executors.newFixedThreadPool(workers.size());
    long before = counted.get();
    long start = System.nanoTime();
    List<Long> latencies = new ArrayList<>();
    for (Future<List<Long>> result : pool.invokeAll(workers)) {
      latencies.addAll(result.get());
    }
    long rate = (counted.get() - before) * 1_000_000_000 / (System.nanoTime() - start);
    pool.shutdown();
    Collections.sort(latencies);
    int count = latencies.size();
    return rate + " " + latencies.get(count / 2) + " " + latencies.get(count * 99 / 100);
  }

  public static void main(String[] args) throws Exception {
    int[] numbers = Arrays.stream(args).skip(1).mapToInt(Integer::parseInt).toArray();
    FlumePeer peer = new FlumePeer(args[0], numbers[2], numbers[3]);
    peer.run(numbers[0], numbers[1], WARM_UP_MS);
    String result = peer.run(numbers[0], numbers[1], numbers[4]);
    int drained;
    do {
      drained = peer.takeBatch(1000);
    } while (drained > 0);
    peer.channel.stop();
    if (peer.taken.get() != peer.put.get()) {
      throw new IllegalStateException("put " + peer.put + " events and took " + peer.taken);
    }
    System.out.println(result);
  }
}

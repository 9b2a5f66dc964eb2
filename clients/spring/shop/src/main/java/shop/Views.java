package shop;

import cacheguard.Cacheguard;
import cacheguard.Codec;
import cacheguard.Job;
import cacheguard.WriteBehind;
import cacheguard.WriteBehind.Write;
import java.util.List;
import org.springframework.context.annotation.Bean;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.stereotype.Service;

/** A counter that Redis adds up, and a worker writes to the database. */
@Service
class Views {
  private static final String PREFIX = "{views}:";

  private final JdbcTemplate database;
  private final WriteBehind<Long, Long> counters;

  Views(JdbcTemplate database, Cacheguard cacheguard) {
    this.database = database;
    this.counters =
        cacheguard
            .<Long, Long>cache("views", Codec.integer())
            .keys(id -> PREFIX + id)
            .build()
            .writeBehind(PREFIX + "queue");
  }

  long add(long id) {
    return counters.increment(id, 1, this::stored);
  }

  Long stored(long id) {
    return database.queryForObject(
        "SELECT max(views) FROM view_count WHERE product_id = ?", Long.class, id);
  }

  @Bean
  Job viewWriter() {
    return counters.startWorker(this::flush);
  }

  /** The sequence keeps a stalled worker from writing an old count over a newer one. */
  private void flush(List<Write<Long>> writes) {
    database.batchUpdate(
        """
        INSERT INTO view_count VALUES (?, ?, ?)
        ON CONFLICT (product_id) DO UPDATE SET views = excluded.views, sequence = excluded.sequence
        WHERE view_count.sequence < excluded.sequence
        """,
        writes,
        writes.size(),
        (statement, write) -> {
          statement.setLong(1, Long.parseLong(write.key().substring(PREFIX.length())));
          statement.setLong(2, write.value());
          statement.setLong(3, write.sequence());
        });
  }
}

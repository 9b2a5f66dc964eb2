// These tests wrap the transactions of database/sql and GORM, as the README does, on a real PostgreSQL.
package databases

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	cacheguard "cacheguard/clients/go"
)

const poolSize = 4

var errUndo = errors.New("roll back")

type Product struct {
	gorm.Model
	Stock int
}

// A store is the database, or one of its transactions.
type store interface {
	get(ctx context.Context, id uint) (Product, error)
	add(ctx context.Context, id uint) (stock int, err error)
	transaction(ctx context.Context, body func(store) error) error
}

var snapshot = &sql.TxOptions{Isolation: sql.LevelRepeatableRead}

const addOne = "UPDATE products SET stock = stock + 1 WHERE id = $1 RETURNING stock"

type sqlStore struct {
	db interface {
		QueryRowContext(context.Context, string, ...any) *sql.Row
	}
}

func (s sqlStore) get(ctx context.Context, id uint) (p Product, err error) {
	err = s.db.QueryRowContext(ctx, "SELECT id, created_at, stock FROM products WHERE id = $1", id).Scan(&p.ID, &p.CreatedAt, &p.Stock)
	return p, err
}

func (s sqlStore) add(ctx context.Context, id uint) (stock int, err error) {
	err = s.db.QueryRowContext(ctx, addOne, id).Scan(&stock)
	return stock, err
}

func (s sqlStore) transaction(ctx context.Context, body func(store) error) error {
	if tx, nested := s.db.(*sql.Tx); nested {
		_, err := tx.ExecContext(ctx, "SAVEPOINT nested")
		if err = errors.Join(err, body(s)); err != nil {
			_, _ = tx.ExecContext(ctx, "ROLLBACK TO nested")
		}
		return err
	}
	tx, err := s.db.(*sql.DB).BeginTx(ctx, snapshot)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := body(sqlStore{tx}); err != nil {
		return err
	}
	return tx.Commit()
}

type gormStore struct{ db *gorm.DB }

func (s gormStore) get(ctx context.Context, id uint) (p Product, err error) {
	err = s.db.WithContext(ctx).First(&p, id).Error
	return p, err
}

func (s gormStore) add(ctx context.Context, id uint) (stock int, err error) {
	err = s.db.WithContext(ctx).Raw(addOne, id).Scan(&stock).Error
	return stock, err
}

func (s gormStore) transaction(ctx context.Context, body func(store) error) error {
	return s.db.WithContext(ctx).Transaction(func(tx *gorm.DB) error { return body(gormStore{tx}) }, snapshot)
}

// A shop has products 1 to 3, with no stock, and their cache.
type shop struct {
	*testing.T
	ctx     context.Context
	db      *sql.DB
	store   store
	cache   *cacheguard.Typed[Product]
	redis   *redis.Client
	missing error
}

// loseCancels keeps an interrupted commit going: a connection dials again only to cancel its query.
func loseCancels(_ context.Context, config *pgx.ConnConfig) error {
	dial, hasDialed := config.DialFunc, false
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		if hasDialed {
			return nil, net.ErrClosed
		}
		hasDialed = true
		return dial(ctx, network, address)
	}
	return nil
}

func onEach(t *testing.T, test func(shop)) {
	config, err := pgx.ParseConfig("host=127.0.0.1 user=test dbname=postgres sslmode=disable port=" + os.Getenv("POSTGRESQL_PORT"))
	must(t, err)
	db := stdlib.OpenDB(*config, stdlib.OptionBeforeConnect(loseCancels))
	defer db.Close()
	orm, err := gorm.Open(postgres.New(postgres.Config{Conn: db}), &gorm.Config{Logger: logger.Discard})
	must(t, err)
	db.SetMaxOpenConns(poolSize)
	db.SetMaxIdleConns(poolSize)
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + os.Getenv("STANDALONE_PORT"), ReadTimeout: time.Minute})
	defer client.Close()
	for name, s := range map[string]shop{
		"sql":  {store: sqlStore{db}, missing: sql.ErrNoRows},
		"GORM": {store: gormStore{orm}, missing: gorm.ErrRecordNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // Then it counts as hung.
			defer cancel()
			must(t, errors.Join(orm.Migrator().DropTable(&Product{}), orm.AutoMigrate(&Product{}), orm.Create(make([]Product, 3)).Error))
			must(t, client.FlushAll(ctx).Err())
			s.T, s.ctx, s.db, s.redis = t, ctx, db, client
			s.cache, err = cacheguard.New[Product](client, time.Hour, cacheguard.WithStale(time.Hour), cacheguard.WithMaxWait(time.Hour))
			must(t, err)
			defer s.cache.Close()
			test(s)
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func key(id uint) string { return fmt.Sprint("product:", id) }

func (s shop) fetch(id uint) (Product, error) {
	return s.cache.Fetch(s.ctx, key(id), func(ctx context.Context) (Product, error) { return s.store.get(ctx, id) })
}

func (s shop) want(id uint, stock int) {
	s.Helper()
	if p, err := s.fetch(id); p.Stock != stock || err != nil {
		s.Errorf("product %d has %d, %v; want %d", id, p.Stock, err, stock)
	}
}

func (s shop) add(id uint) (int, error) {
	stock, err := s.store.add(s.ctx, id)
	return stock, errors.Join(err, s.cache.Invalidate(s.ctx, key(id)))
}

// in runs body with a shop that is inside a transaction.
func (s shop) in(wrap func(context.Context, func(context.Context) error) error, body func(shop) error) error {
	return wrap(s.ctx, func(ctx context.Context) error {
		return s.store.transaction(ctx, func(tx store) error {
			s.ctx, s.store = ctx, tx
			return body(s)
		})
	})
}

func TestRowThatIsRolledBackIsSeenOnlyByItsTransaction(t *testing.T) {
	onEach(t, func(s shop) {
		s.want(1, 0)
		err := s.in(cacheguard.Transaction, func(tx shop) error {
			_, invalidated := tx.add(1)
			_, silent := tx.store.add(tx.ctx, 2)
			must(s.T, errors.Join(invalidated, silent))
			tx.want(1, 1)
			tx.want(2, 1)
			s.want(1, 0)
			return errUndo
		})
		if err != errUndo {
			s.Error(err)
		}
		s.want(1, 0)
		s.want(2, 0)
	})
}

func TestRowOfAnOldSnapshotIsNotCached(t *testing.T) {
	onEach(t, func(s shop) {
		must(s.T, s.in(cacheguard.ReadOnlyTransaction, func(tx shop) error {
			tx.want(2, 0) // The snapshot begins.
			_, err := s.add(1)
			tx.want(1, 0)
			return err
		}))
		s.want(1, 1)
	})
}

func TestRowOfAnOldSnapshotIsNotPut(t *testing.T) {
	onEach(t, func(s shop) {
		must(s.T, s.in(cacheguard.ReadOnlyTransaction, func(tx shop) error {
			old, read := tx.store.get(tx.ctx, 1)
			_, written := s.add(1)
			return errors.Join(read, written, tx.cache.Put(tx.ctx, key(1), old))
		}))
		s.want(1, 1)
		for s.ctx.Err() == nil && s.redis.Exists(s.ctx, key(2)).Val() == 0 { // At first its view reaches back to the flush.
			must(s.T, s.in(cacheguard.ReadOnlyTransaction, func(tx shop) error { return tx.cache.Put(tx.ctx, key(2), Product{}) }))
			time.Sleep(50 * time.Millisecond)
		}
		must(s.T, s.ctx.Err())
	})
}

// A trigger holds the commit up, as a slow disk or a synchronous standby would.
const slowCommit = `
CREATE OR REPLACE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	PERFORM pg_advisory_xact_lock(1);
	RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER hold AFTER UPDATE ON products INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold()`

func TestCommitThatOutlastsItsContextLeavesNoOldRow(t *testing.T) {
	onEach(t, func(s shop) {
		blocker, err := s.db.BeginTx(s.ctx, nil)
		must(s.T, err)
		defer blocker.Rollback()
		_, created := s.db.ExecContext(s.ctx, slowCommit)
		_, locked := blocker.ExecContext(s.ctx, "SELECT pg_advisory_xact_lock(1)")
		must(s.T, errors.Join(created, locked))
		request := s
		ctx, cancel := context.WithCancel(s.ctx)
		request.ctx = ctx
		go func() {
			defer cancel()
			for waits := false; !waits && s.ctx.Err() == nil; {
				_ = s.db.QueryRow("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted").Scan(&waits)
			}
		}()
		err = request.in(cacheguard.Transaction, func(tx shop) error {
			_, err := tx.add(1)
			return err
		})
		if err == nil {
			s.Fatal("the commit was not interrupted")
		}
		s.want(1, 0)
		must(s.T, blocker.Rollback())
		var stock int // The lock waits for the commit.
		must(s.T, s.db.QueryRowContext(s.ctx, "SELECT stock FROM products WHERE id = 1 FOR UPDATE").Scan(&stock))
		if stock != 1 {
			s.Fatal("the database did not commit")
		}
		for isCached := false; !isCached && !s.Failed(); time.Sleep(10 * time.Millisecond) {
			s.want(1, 1)
			isCached = s.redis.Get(s.ctx, key(1)).Val() != ""
		}
	})
}

func TestMissingRowIsAnAnswerHoweverItIsWrapped(t *testing.T) {
	onEach(t, func(s shop) {
		must(s.T, errors.Join(s.cache.Put(s.ctx, key(9), Product{}), s.cache.Invalidate(s.ctx, key(9), cacheguard.KeepStale(time.Hour))))
		_, err := s.cache.Fetch(s.ctx, key(9), func(ctx context.Context) (Product, error) {
			p, err := s.store.get(ctx, 9)
			return p, fmt.Errorf("%w: %w", errors.New("no such product"), err)
		})
		if !errors.Is(err, s.missing) {
			s.Errorf("got %v", err)
		}
	})
}

func TestSavepointThatIsRolledBackStoresNoPut(t *testing.T) {
	onEach(t, func(s shop) {
		write := func(id uint, end error) func(shop) error {
			return func(tx shop) error {
				stock, err := tx.store.add(tx.ctx, id)
				must(s.T, errors.Join(err, tx.cache.Put(tx.ctx, key(id), Product{Stock: stock})))
				return end
			}
		}
		must(s.T, s.in(cacheguard.Transaction, func(tx shop) error {
			_ = tx.in(cacheguard.Transaction, write(1, errUndo))
			return tx.in(cacheguard.Transaction, write(2, nil))
		}))
		must(s.T, s.redis.Get(s.ctx, key(2)).Err())
		s.want(1, 0)
		s.want(2, 1)
	})
}

func TestTransactionOfAGoroutineMayOutliveTheOneThatStartedIt(t *testing.T) {
	onEach(t, func(s shop) {
		begun, outlived, ended := make(chan struct{}), make(chan struct{}), make(chan error)
		job := func(tx shop) error {
			_, before := tx.add(1)
			close(begun)
			<-outlived
			savepoint := tx.in(cacheguard.Transaction, func(tx shop) error {
				_, err := tx.add(2)
				return err
			})
			s.want(1, 0)
			s.want(2, 0)
			return errors.Join(before, savepoint)
		}
		must(s.T, s.in(cacheguard.Transaction, func(request shop) error {
			request.store = s.store
			go func() { ended <- request.in(cacheguard.Transaction, job) }()
			<-begun
			return nil
		}))
		close(outlived)
		must(s.T, <-ended)
		s.want(1, 1)
		s.want(2, 1)
	})
}

func TestDeletedRowGivesTheDriversOwnErrorAndNoStaleValue(t *testing.T) {
	onEach(t, func(s shop) {
		must(s.T, errors.Join(s.cache.Put(s.ctx, key(9), Product{}), s.cache.Invalidate(s.ctx, key(9), cacheguard.KeepStale(time.Hour))))
		missing := func() {
			if _, err := s.fetch(9); err != s.missing {
				s.Errorf("got %v", err)
			}
		}
		missing()
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(missing)
		}
		callers.Wait()
	})
}

func TestTransactionsThatHoldThePoolDoNotWaitForALoaderThatNeedsIt(t *testing.T) {
	onEach(t, func(s shop) {
		var begun, callers sync.WaitGroup
		loading := make(chan struct{})
		begun.Add(poolSize)
		for range poolSize {
			callers.Go(func() {
				_ = s.in(cacheguard.ReadOnlyTransaction, func(tx shop) error {
					begun.Done()
					<-loading
					tx.want(1, 0)
					return nil
				})
			})
		}
		begun.Wait()
		_, err := s.cache.Fetch(s.ctx, key(1), func(ctx context.Context) (Product, error) {
			close(loading)
			return s.store.get(ctx, 1)
		})
		callers.Wait()
		must(s.T, err)
	})
}

func TestNoReadThatBeginsAfterACommitSeesTheOldRow(t *testing.T) {
	onEach(t, func(s shop) {
		var committed [4]atomic.Int64
		var writers, readers sync.WaitGroup
		var done atomic.Bool
		for id := uint(1); id <= 3; id++ {
			writers.Go(func() {
				for round := range 20 {
					_ = cacheguard.Transaction(s.ctx, func(ctx context.Context) error {
						var stock int
						err := s.store.transaction(ctx, func(tx store) (err error) {
							inside := s
							inside.ctx, inside.store = ctx, tx
							stock, err = inside.add(id)
							if inside.want(id, stock); round%4 == 0 {
								return errUndo
							}
							return err
						})
						if err == nil { // The change is still open.
							committed[id].Store(int64(stock))
							s.want(id, stock)
						}
						return err
					})
				}
			})
			for _, inTransaction := range []bool{false, true} {
				readers.Go(func() {
					for !done.Load() && s.ctx.Err() == nil {
						least := int(committed[id].Load())
						read := func(s shop) error {
							if p, err := s.fetch(id); p.Stock < least || err != nil {
								s.Errorf("read %d, %v after %d was committed", p.Stock, err, least)
							}
							return nil
						}
						if inTransaction {
							_ = s.in(cacheguard.ReadOnlyTransaction, read)
						} else {
							_ = read(s)
						}
					}
				})
			}
		}
		writers.Wait()
		done.Store(true)
		readers.Wait()
		for id := uint(1); id <= 3; id++ {
			s.want(id, 15)
		}
	})
}

package cacheguard

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	ctx     = context.Background()
	errDown = errors.New("the database is down")
)

type loader = func(context.Context) (string, error)

func giving(row string, err error) loader {
	return func(context.Context) (string, error) { return row, err }
}

var noQuery = giving("the database was queried", nil)

// fixture is a client with a small pool, and a key of its own.
type fixture struct {
	*testing.T
	Cache
	key string
}

func onBoth(t *testing.T, test func(fixture)) {
	for _, variable := range []string{"STANDALONE_PORT", "CLUSTER_PORT"} {
		t.Run(variable, func(t *testing.T) {
			if os.Getenv(variable) == "" {
				t.Fatal("run clients/test go")
			}
			client := redis.NewUniversalClient(&redis.UniversalOptions{
				Addrs:         []string{"127.0.0.1:" + os.Getenv(variable)},
				IsClusterMode: variable == "CLUSTER_PORT",
				PoolSize:      8,
				ReadTimeout:   time.Minute,
			})
			defer client.Close()
			test(fixture{t, Cache{Client: client, MaxWait: time.Minute}, rand.Text()})
		})
	}
}

func (f fixture) expect(ttl time.Duration, query loader, want string, wantErr error) {
	f.Helper()
	if got, err := f.Fetch(ctx, f.key, ttl, query); got != want || !errors.Is(err, wantErr) {
		f.Errorf("got %q, %v; want %q, %v", got, err, want, wantErr)
	}
}

func (f fixture) expectShed() {
	f.Helper()
	var shed *ShedError
	if _, err := f.Fetch(ctx, f.key, time.Hour, noQuery); !errors.As(err, &shed) || shed.RetryAfter <= 0 {
		f.Errorf("got %v; want a ShedError", err)
	}
}

func (f fixture) node() *redis.Client {
	if cluster, ok := f.Client.(*redis.ClusterClient); ok {
		node, _ := cluster.MasterForKey(ctx, f.key)
		return node
	}
	return f.Client.(*redis.Client)
}

func (f fixture) untilWaiters(count string) {
	for f.node().InfoMap(ctx, "clients").Item("Clients", "blocked_clients") != count {
		time.Sleep(2 * time.Millisecond)
	}
}

func TestCrowdLargerThanThePoolLoadsOnce(t *testing.T) {
	onBoth(t, func(f fixture) {
		var loads atomic.Int32
		var crowd sync.WaitGroup
		for range 100 {
			crowd.Go(func() {
				f.expect(time.Hour, func(context.Context) (string, error) {
					loads.Add(1)
					f.untilWaiters("4")
					return "row", nil
				}, "row", nil)
			})
		}
		crowd.Wait()
		if ttl := f.Client.TTL(ctx, f.key).Val(); loads.Load() != 1 || ttl < 58*time.Minute || ttl > 66*time.Minute {
			f.Errorf("%d loads, ttl %v", loads.Load(), ttl)
		}
	})
}

func TestMissingRowIsNotAnEmptyOne(t *testing.T) {
	onBoth(t, func(f fixture) {
		for _, err := range []error{ErrNotFound, nil} {
			f.key = rand.Text()
			f.expect(time.Hour, giving("", err), "", err)
			f.expect(time.Hour, noQuery, "", err)
		}
	})
}

func TestRowReadBeforeADeleteIsNotStored(t *testing.T) {
	onBoth(t, func(f fixture) {
		f.expect(time.Hour, func(context.Context) (string, error) {
			return "old", f.Client.Del(ctx, f.key).Err()
		}, "old", nil)
		f.expect(time.Hour, giving("new", nil), "new", nil)
	})
}

func TestFailureUnlocksAndTheBackoffSheds(t *testing.T) {
	onBoth(t, func(f fixture) {
		f.MaxWait = time.Hour
		f.expect(time.Hour, giving("", errDown), "", errDown)
		f.expectShed()
	})
}

func TestPanicUnlocksToo(t *testing.T) {
	onBoth(t, func(f fixture) {
		f.MaxWait = time.Hour
		defer func() {
			if recover() != errDown {
				f.Error("the panic was lost")
			}
			f.expectShed()
		}()
		f.expect(time.Hour, func(context.Context) (string, error) { panic(errDown) }, "", nil)
	})
}

func TestCancelledCallerUnlocksWithoutABackoff(t *testing.T) {
	onBoth(t, func(f fixture) {
		leaving, leave := context.WithCancel(ctx)
		defer leave()
		_, err := f.Fetch(leaving, f.key, time.Hour, func(context.Context) (string, error) {
			leave()
			return "", leaving.Err()
		})
		if !errors.Is(err, context.Canceled) {
			f.Error(err)
		}
		f.expect(time.Hour, giving("row", nil), "row", nil)
	})
}

func TestFailedFillReturnsTheRowAndUnlocks(t *testing.T) {
	onBoth(t, func(f fixture) {
		f.expect(time.Hour, func(context.Context) (string, error) {
			return "row", f.node().ConfigSet(ctx, "maxmemory", "1").Err()
		}, "row", nil)
		f.node().ConfigSet(ctx, "maxmemory", "0")
		if f.Client.Exists(ctx, f.key).Val() != 0 {
			f.Error("the key is still there")
		}
	})
}

func TestLockWonAfterTheDeadlineStartsNoBackoff(t *testing.T) {
	onBoth(t, func(f fixture) {
		token := f.Client.Do(ctx, "CACHE.GETLOCK", f.key).Val().([]any)[2]
		late, cancel := context.WithTimeout(ctx, 0)
		defer cancel()
		_, err := f.load(late, f.key, token, time.Hour, giving("", late.Err()))
		if !errors.Is(err, context.DeadlineExceeded) {
			f.Error(err)
		}
		f.expect(time.Hour, giving("row", nil), "row", nil)
	})
}

func TestWaitEndsAtMaxWait(t *testing.T) {
	onBoth(t, func(f fixture) {
		f.MaxWait = 20 * time.Millisecond
		f.Client.Do(ctx, "CACHE.GETLOCK", f.key)
		f.expectShed()
	})
}

func TestUnblockedWaiterReadsAgain(t *testing.T) {
	onBoth(t, func(f fixture) {
		f.Client.Do(ctx, "CACHE.GETLOCK", f.key)
		var waiter sync.WaitGroup
		waiter.Go(func() { f.expect(time.Hour, noQuery, "row", nil) })
		parked := regexp.MustCompile(`(?m)^id=(\d+) .* flags=b `)
		for unblocked := 0; unblocked == 0; time.Sleep(2 * time.Millisecond) {
			if match := parked.FindStringSubmatch(f.node().ClientList(ctx).Val()); match != nil {
				unblocked, _ = f.node().Do(ctx, "CLIENT", "UNBLOCK", match[1], "ERROR").Int()
			}
		}
		f.Client.Set(ctx, f.key, "row", 0)
		waiter.Wait()
	})
}

func TestStaleIsServedDuringARefreshAndAfterAFailedOne(t *testing.T) {
	onBoth(t, func(f fixture) {
		const pastTheTTL = 5 * time.Millisecond
		f.Stale = time.Hour
		f.expect(time.Millisecond, giving("old", nil), "old", nil)
		time.Sleep(pastTheTTL)
		f.expect(time.Millisecond, func(context.Context) (string, error) {
			f.expect(time.Millisecond, noQuery, "old", nil)
			return "new", nil
		}, "new", nil)
		time.Sleep(pastTheTTL)
		f.expect(time.Hour, giving("", errDown), "new", nil)
	})
}

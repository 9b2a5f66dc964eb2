package cacheguard_test

import (
	"context"
	"errors"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	cacheguard "cacheguard/clients/go"
)

// These are programs written for 0.1.0. They also run against that release's module.

// fixture is a client with a small pool, and a key of its own.
type fixture struct {
	*testing.T
	cacheguard.Cache
	key string
}

func onBoth(t *testing.T, test func(fixture)) {
	onEach(t, redis.UniversalOptions{PoolSize: 8}, func(t *testing.T, client redis.UniversalClient) {
		test(fixture{t, cacheguard.Cache{Client: client, MaxWait: time.Minute}, newKey()})
	})
}

// Literals without field names compile only while no field is added.
var (
	_ struct {
		Client         redis.UniversalClient
		Stale, MaxWait time.Duration
	} = cacheguard.Cache{}
	_ struct{ RetryAfter time.Duration } = cacheguard.ShedError{}
)

func (f fixture) expect(ttl time.Duration, query loader, want string, wantErr error) {
	f.Helper()
	if got, err := f.Fetch(ctx, f.key, ttl, query); got != want || !errors.Is(err, wantErr) {
		f.Errorf("got %q, %v; want %q, %v", got, err, want, wantErr)
	}
}

func (f fixture) expectShed() {
	f.Helper()
	var shed *cacheguard.ShedError
	if _, err := f.Fetch(ctx, f.key, time.Hour, noQuery); !errors.As(err, &shed) || shed.RetryAfter <= 0 {
		f.Errorf("got %v; want a ShedError", err)
	}
}

func (f fixture) node() *redis.Client { return nodeOf(f.Client, f.key) }

func TestReleasedCrowdLargerThanThePoolLoadsOnce(t *testing.T) {
	onBoth(t, func(f fixture) {
		var loads atomic.Int32
		together(100, func(int) {
			f.expect(time.Hour, func(context.Context) (string, error) {
				loads.Add(1)
				return "row", nil
			}, "row", nil)
		})()
		if ttl := f.Client.TTL(ctx, f.key).Val(); loads.Load() != 1 || ttl < 58*time.Minute || ttl > 66*time.Minute {
			f.Errorf("%d loads, ttl %v", loads.Load(), ttl)
		}
	})
}

func TestReleasedMissingRowIsNotAnEmptyOne(t *testing.T) {
	onBoth(t, func(f fixture) {
		for _, err := range []error{cacheguard.ErrNotFound, nil} {
			f.key = newKey()
			f.expect(time.Hour, giving("", err), "", err)
			f.expect(time.Hour, noQuery, "", err)
		}
	})
}

func TestReleasedRowReadBeforeADeleteIsNotStored(t *testing.T) {
	onBoth(t, func(f fixture) {
		f.expect(time.Hour, func(context.Context) (string, error) {
			return "old", f.Client.Del(ctx, f.key).Err()
		}, "old", nil)
		f.expect(time.Hour, giving("new", nil), "new", nil)
	})
}

func TestReleasedFailureUnlocksAndTheBackoffSheds(t *testing.T) {
	onBoth(t, func(f fixture) {
		f.MaxWait = time.Hour
		f.expect(time.Hour, giving("", errDown), "", errDown)
		f.expectShed()
	})
}

func TestReleasedPanicUnlocksToo(t *testing.T) {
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

func TestReleasedCancelledCallerUnlocksWithoutABackoff(t *testing.T) {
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

func TestReleasedFailedFillReturnsTheRowAndUnlocks(t *testing.T) {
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

func TestReleasedLoadersOwnDeadlineShedsNobodyElse(t *testing.T) {
	onBoth(t, func(f fixture) {
		hurried := newDeadline()
		var others func()
		_, err := f.Fetch(hurried, f.key, time.Hour, func(ctx context.Context) (string, error) {
			others = together(20, func(int) { f.expect(time.Hour, giving("row", nil), "row", nil) })
			untilParked(f.T, f.node(), 1)
			hurried.pass()
			return "", errors.New("canceling statement due to user request") // As lib/pq puts it.
		})
		if others(); err == nil {
			f.Error("the loader's error was lost")
		}
	})
}

func TestReleasedLockIsRenewed(t *testing.T) {
	onBoth(t, func(f fixture) {
		configure(f.T, f.node(), "cache.lock-ttl-ms", "30")
		renewals := commandCount(f.node(), "cache.renew")
		f.expect(time.Hour, func(context.Context) (string, error) {
			until(f.T, "three renewals", func() bool { return commandCount(f.node(), "cache.renew") >= renewals+3 })
			return "row", nil
		}, "row", nil)
		f.expect(time.Hour, noQuery, "row", nil)
	})
}

func TestReleasedErrorIsTheClientsOwn(t *testing.T) {
	onBoth(t, func(f fixture) {
		configure(f.T, f.node(), "maxmemory", "1")
		_, err := f.Fetch(ctx, f.key, time.Hour, noQuery)
		if _, ok := err.(redis.Error); !ok {
			f.Errorf("got %T: %v", err, err)
		}
	})
}

func TestReleasedClientMayBeAnyWrapper(t *testing.T) {
	type wrapper struct {
		redis.UniversalClient
		notComparable []string
	}
	onBoth(t, func(f fixture) {
		f.Client = wrapper{f.Client, nil}
		f.expect(time.Hour, giving("row", nil), "row", nil)
		f.expect(time.Hour, noQuery, "row", nil)
	})
}

// prefixing wraps Do, which is the one method that 0.1.0 called.
type prefixing struct{ redis.UniversalClient }

func (p prefixing) Do(ctx context.Context, args ...any) *redis.Cmd {
	return p.UniversalClient.Do(ctx, append([]any{args[0], "shop:" + args[1].(string)}, args[2:]...)...)
}

type prefixingWithOptions struct{ prefixing }

func (prefixingWithOptions) Options() *redis.Options { return &redis.Options{} }

func TestReleasedWrappersDoGetsEveryCommand(t *testing.T) {
	onBoth(t, func(f fixture) {
		plain := f.Client
		for _, wrapper := range []redis.UniversalClient{prefixing{plain}, prefixingWithOptions{prefixing{plain}}} {
			f.Client, f.key = wrapper, newKey()
			f.expect(time.Hour, giving("old", nil), "old", nil)
			f.expect(time.Hour, noQuery, "old", nil)
			plain.Del(ctx, "shop:"+f.key)
			f.expect(time.Hour, giving("new", nil), "new", nil)
		}
	})
}

func TestReleasedWaitEndsAtMaxWait(t *testing.T) {
	onBoth(t, func(f fixture) {
		f.MaxWait = 20 * time.Millisecond
		f.Client.Do(ctx, "CACHE.GETLOCK", f.key)
		f.expectShed()
	})
}

func TestReleasedUnblockedWaiterReadsAgain(t *testing.T) {
	onBoth(t, func(f fixture) {
		f.Client.Do(ctx, "CACHE.GETLOCK", f.key)
		waiter := together(1, func(int) { f.expect(time.Hour, noQuery, "row", nil) })
		parked := regexp.MustCompile(`(?m)^id=(\d+) .* flags=b `)
		for unblocked := 0; unblocked == 0; time.Sleep(2 * time.Millisecond) {
			if match := parked.FindStringSubmatch(f.node().ClientList(ctx).Val()); match != nil {
				unblocked, _ = f.node().Do(ctx, "CLIENT", "UNBLOCK", match[1], "ERROR").Int()
			}
		}
		f.Client.Set(ctx, f.key, "row", 0)
		waiter()
	})
}

func TestReleasedStaleIsServedDuringARefreshAndAfterAFailedOne(t *testing.T) {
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

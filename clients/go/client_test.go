package cacheguard_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	cacheguard "cacheguard/clients/go"
)

func TestHooksSeeEveryCommandWithItsCallersContext(t *testing.T) {
	type traceID struct{}
	onEach(t, redis.UniversalOptions{}, func(t *testing.T, client redis.UniversalClient) {
		key := newKey()
		configure(t, nodeOf(client, key), "cache.lock-ttl-ms", "300")
		var seen sync.Map
		saw := func(word string) bool { _, ok := seen.Load(word); return ok }
		client.AddHook(hook(func(ctx context.Context, cmd redis.Cmder, send func() error) error {
			if strings.HasPrefix(cmd.Name(), "cache.") && ctx.Value(traceID{}) == nil {
				t.Errorf("%s has lost its caller's context", cmd.Name())
			}
			if seen.Store(cmd.Name(), true); slices.Contains(cmd.Args(), "wait") {
				seen.Store("wait", true)
			}
			return send()
		}))
		cache, traced := open[string](t, client), context.WithValue(ctx, traceID{}, 7)
		together(2, func(i int) {
			until(t, "the load", func() bool { return i == 0 || saw("cache.renew") })
			_, err := cache.Fetch(traced, key, func(context.Context) (string, error) {
				until(t, "a waiter", func() bool { return saw("wait") })
				return "row", nil
			})
			wantError(t, err, nil)
		})()
		if !saw("cache.fresh") || !saw("cache.setjitter") {
			t.Error("a command went round the hook")
		}
	})
}

func TestCallerWhoseHookPanicsIsGivenNoLock(t *testing.T) {
	client := closing(t, standalone(redis.UniversalOptions{}))
	var panicked atomic.Bool
	client.AddHook(hook(func(_ context.Context, cmd redis.Cmder, send func() error) error {
		if cmd.Name() == "cache.getlock" && !panicked.Swap(true) {
			panic(errDown)
		}
		return send()
	}))
	cache, key := open[string](t, client), newKey()
	func() {
		defer func() { wantError(t, recover().(error), errDown) }()
		_, _ = cache.Fetch(ctx, key, noQuery)
	}()
	until(t, "the reads to end", func() bool { return len(goroutinesIn("(*engine).read")) == 0 })
	wantError(t, client.Do(ctx, "cache.inspect", key).Err(), redis.Nil)
}

func TestWaitersOfAllCachesLeaveHalfOfThePool(t *testing.T) {
	for _, o := range []redis.UniversalOptions{{PoolSize: 1}, {PoolSize: 4}, {PoolSize: 40, MaxActiveConns: 40}} {
		client, other := closing(t, standalone(o)), closing(t, standalone(redis.UniversalOptions{}))
		want := min(o.PoolSize/2, 8)
		var waiting, polls atomic.Int32
		client.AddHook(hook(func(_ context.Context, cmd redis.Cmder, send func() error) error {
			if slices.Contains(cmd.Args(), "wait") {
				defer waiting.Add(-1)
				if int(waiting.Add(1)) > want {
					t.Errorf("more than %d of %d connections wait", want, o.PoolSize)
				}
			} else if cmd.Name() == "cache.getlock" {
				polls.Add(1)
			}
			return send()
		}))
		keys := make([]string, 12)
		for i := range keys {
			keys[i] = newKey()
			must(t, other.Do(ctx, "cache.getlock", keys[i]).Err())
		}
		wait := together(len(keys), func(i int) { wantValue(t, open[string](t, client), keys[i], noQuery, "row") })
		untilParked(t, other, want)
		until(t, "the others to ask again", func() bool { return int(polls.Load()) > 2*len(keys) })
		for _, key := range keys {
			must(t, client.Set(ctx, key, "row", 0).Err())
		}
		wait()
	}
}

func TestCallerWhoseLockingReadWaitsForThePoolLeavesWithItsContext(t *testing.T) {
	client := closing(t, standalone(redis.UniversalOptions{PoolSize: 1, PoolTimeout: time.Hour}))
	cache, only := open[string](t, client), closing(t, client.Conn())
	request, cancel := context.WithCancel(ctx)
	client.AddHook(hook(func(_ context.Context, cmd redis.Cmder, send func() error) error {
		if cmd.Name() == "cache.getlock" {
			must(t, only.Ping(ctx).Err())
			time.AfterFunc(10*time.Millisecond, cancel)
		}
		return send()
	}))
	_, err := cache.Fetch(request, newKey(), noQuery)
	wantError(t, err, context.Canceled)
}

func TestWaitIsShorterThanTheReadTimeout(t *testing.T) {
	const timeout = 900 * time.Millisecond
	onEach(t, redis.UniversalOptions{ReadTimeout: timeout}, func(t *testing.T, client redis.UniversalClient) {
		key := newKey()
		must(t, client.Do(ctx, "cache.getlock", key).Err())
		client.AddHook(hook(func(_ context.Context, cmd redis.Cmder, send func() error) error {
			if i := slices.Index(cmd.Args(), "wait"); i >= 0 {
				if wait, _ := time.ParseDuration(cmd.Args()[i+1].(string)); wait > timeout/2 {
					t.Errorf("waits for %v", wait)
				}
				client.Set(ctx, key, "row", 0)
			}
			return send()
		}))
		wantValue(t, open[string](t, client), key, noQuery, "row")
	})
}

// go-redis can fail a pipeline without failing its commands, whose values are then empty.
func TestFailedPipelineIsNotReadAsEmptyValues(t *testing.T) {
	refusing := func(context.Context, string, string) (net.Conn, error) { return nil, io.EOF }
	for _, o := range []redis.UniversalOptions{{Username: "nobody", Password: "wrong"}, {Dialer: refusing, MaxRetries: -1}} {
		cache := open[string](t, closing(t, standalone(o)))
		values, err := cache.FetchMany(ctx, []string{newKey(), newKey()}, nil)
		if err == nil || len(values) > 0 {
			t.Errorf("got %q, %v", values, err)
		}
		if cache.PutMany(ctx, []cacheguard.Row[string]{{Key: newKey()}, {Key: newKey()}}) == nil {
			t.Error("PutMany reported no error")
		}
	}
}

// lossy breaks once its server has answered the next increment or put.
type lossy struct {
	net.Conn
	armed  *atomic.Bool
	broken bool
}

func (c *lossy) Write(data []byte) (int, error) {
	c.broken = (strings.Contains(string(data), "cache.wbincrby") || strings.Contains(string(data), "withmark")) && c.armed.Swap(false)
	return c.Conn.Write(data)
}

func (c *lossy) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	if c.broken {
		c.Conn.Close()
		return 0, io.EOF
	}
	return n, err
}

func seeding(count int64) func(context.Context) (int64, error) {
	return func(context.Context) (int64, error) { return count, nil }
}

func TestIncrementAndPutsAreNotResentByTheClientsRetries(t *testing.T) {
	var armed atomic.Bool
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &lossy{Conn: conn, armed: &armed}, nil
	}
	onEach(t, redis.UniversalOptions{Dialer: dial, MaxRetries: 3}, func(t *testing.T, client redis.UniversalClient) {
		slot := "{" + newKey() + "}"
		queue := open[int64](t, client).Queue(slot + "queue")
		_, err := queue.Increment(ctx, slot+"likes", 1, seeding(40))
		must(t, err)
		armed.Store(true)
		_, err = queue.Increment(ctx, slot+"likes", 1, seeding(0))
		wantError(t, err, cacheguard.ErrOutcomeUnknown)
		if stored := client.Get(ctx, slot+"likes").Val(); stored != "42" {
			t.Errorf("the counter is %s", stored)
		}

		// A resend would succeed.
		armed.Store(true)
		err = open[int64](t, client).PutMany(ctx, []cacheguard.Row[int64]{{Key: slot + "a"}, {Key: slot + "b"}})
		wantError(t, err, cacheguard.ErrUnavailable)
	})
}

func TestIncrementThatFoundNoServerIsKnownNotToCount(t *testing.T) {
	refusing := func(context.Context, string, string) (net.Conn, error) {
		return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	}
	queue := open[int64](t, closing(t, standalone(redis.UniversalOptions{Dialer: refusing, MaxRetries: -1}))).Queue("queue")
	_, err := queue.Increment(ctx, newKey(), 1, seeding(0))
	if wantError(t, err, cacheguard.ErrUnavailable); errors.Is(err, cacheguard.ErrOutcomeUnknown) {
		t.Error(err)
	}
}

func TestIncrementFollowsARedirection(t *testing.T) {
	o := patient(redis.UniversalOptions{}, "CLUSTER_PORT").Cluster()
	o.ClusterSlots = func(context.Context) ([]redis.ClusterSlot, error) { // Wrong for two slots in three.
		return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: o.Addrs[0]}}}}, nil
	}
	cache := open[int64](t, closing(t, redis.NewClusterClient(o)))
	for _, slot := range []string{"{a}", "{b}", "{c}"} { // One on each node.
		if sum, err := cache.Queue(slot+"queue").Increment(ctx, slot+newKey(), 2, seeding(40)); sum != 42 || err != nil {
			t.Errorf("got %d, %v", sum, err)
		}
	}
}

func TestReadOnlyClusterClientReadsFromThePrimary(t *testing.T) {
	// The stand-in for a replica that lags is another server, which has an older value.
	key, replica := newKey(), closing(t, standalone(redis.UniversalOptions{}))
	primary := nodeOf(closing(t, redis.NewClusterClient(patient(redis.UniversalOptions{}, "CLUSTER_PORT").Cluster())), key)
	must(t, errors.Join(replica.Set(ctx, key, "old", 0).Err(), primary.Set(ctx, key, "new", 0).Err()))
	o := &redis.ClusterOptions{
		ReadOnly: true, ReadTimeout: patience,
		ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
			nodes := []redis.ClusterNode{{Addr: primary.Options().Addr}, {Addr: replica.Options().Addr}}
			return []redis.ClusterSlot{{End: 16383, Nodes: nodes}}, nil
		},
	}
	// An old go-redis asks the server which commands only read. A new one needs an option that the old lacks.
	must(t, json.Unmarshal([]byte(`{"CommandMetadata": {"Overrides": {"cache.fresh":
		{"Name": "cache.fresh", "Arity": -2, "Flags": ["readonly"], "FirstKeyPos": 1, "LastKeyPos": 1, "StepCount": 1}}}}`), o))
	client := closing(t, redis.NewClusterClient(o))
	if plain := client.Do(ctx, "cache.fresh", key).Val(); plain != "old" {
		t.Fatalf("CACHE.FRESH gave %q, so the client no longer sends it to a replica", plain)
	}
	client.AddHook(hook(func(_ context.Context, cmd redis.Cmder, send func() error) error {
		if cmd.Name() != cmd.Args()[0] {
			t.Errorf("%v is called %s", cmd.Args(), cmd.Name())
		}
		return send()
	}))
	if rows, err := open[string](t, client).FetchMany(ctx, []string{key}, nil); rows[key] != "new" {
		t.Errorf("got %q, %v", rows, err)
	}
	wantValue(t, open[string](t, client), key, noQuery, "new")
	wantValue(t, open[string](t, struct{ redis.UniversalClient }{client}), key, noQuery, "new")
}

func startServer(t *testing.T, args ...string) (crash func()) {
	program := os.Getenv("REDIS_SERVER")
	if program == "" {
		program = "redis-server"
	}
	server := exec.Command(program, args...)
	must(t, server.Start())
	crash = func() { _, _ = server.Process.Kill(), server.Wait() }
	t.Cleanup(crash)
	return crash
}

func TestRefusedReadServesNothingFromBeforeACrash(t *testing.T) {
	dir := t.TempDir()
	socket := filepath.Join(dir, "s")
	start := func() (client *redis.Client, crash func()) {
		crash = startServer(t, "--port", "0", "--unixsocket", socket, "--dir", dir, "--loadmodule", os.Getenv("CACHEGUARD_MODULE"))
		client = closing(t, redis.NewClient(&redis.Options{Network: "unix", Addr: socket, ReadTimeout: patience}))
		until(t, "the server", func() bool { return client.DBSize(ctx).Err() == nil })
		return client, crash
	}
	client, crash := start()
	must(t, errors.Join(client.Set(ctx, "changed", "old", time.Hour).Err(), client.Save(ctx).Err(), client.Del(ctx, "changed").Err()))
	crash()

	client, _ = start()
	cache := open[string](t, client, cacheguard.WithStale(time.Hour), cacheguard.WithDirectLoads(1), cacheguard.WithLocalCache(10))
	must(t, errors.Join(cache.Put(ctx, "copied", "row"), cache.Put(ctx, "since", "stale"), cache.Invalidate(ctx, "since", cacheguard.KeepStale(time.Hour))))
	configure(t, client, "min-replicas-to-write", "1")
	wantValue(t, cache, "changed", giving("new", nil), "new")
	wantValue(t, cache, "since", noQuery, "stale")
	untilLocal(t, cache, client, "copied", "row") // Copies are made in turn.
	wantValue(t, cache, "changed", giving("new", nil), "new")
}

func TestTagOnAWrappedRingIsRefused(t *testing.T) {
	ring := closing(t, redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"one": address("STANDALONE_PORT")}}))
	wantError(t, open[string](t, struct{ *redis.Ring }{ring}).InvalidateTag(ctx, "tag"), cacheguard.ErrInvalid)
}

// go-redis has no key prefix, so programs add one in a hook, which changes a command in place.
func TestRepeatedInvalidationIsPrefixedOnce(t *testing.T) {
	client := closing(t, standalone(redis.UniversalOptions{}))
	var failNext atomic.Bool
	client.AddHook(hook(func(_ context.Context, cmd redis.Cmder, send func() error) error {
		if strings.HasPrefix(cmd.Name(), "cache.") {
			cmd.Args()[1] = "shop:" + cmd.Args()[1].(string)
		}
		if failNext.Swap(false) {
			return io.EOF
		}
		return send()
	}))
	cache, key := open[string](t, client), newKey()
	must(t, cache.Put(ctx, key, "old"))
	failNext.Store(true)
	must(t, cache.Invalidate(ctx, key))
	wantValue(t, cache, key, giving("new", nil), "new")
}

// copying is a hook that prefixes the first key of a copy of each CACHE.FRESH.
type copying struct{ hook }

func (copying) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() != "cache.fresh" {
			return next(ctx, cmd)
		}
		copied := redis.NewStringCmd(ctx, slices.Replace(slices.Clone(cmd.Args()), 1, 2, any("shop:"+cmd.Args()[1].(string)))...)
		err := next(ctx, copied)
		cmd.(*redis.StringCmd).SetVal(copied.Val())
		return err
	}
}

func TestHookThatPrefixesFirstKeysIsNeverBypassed(t *testing.T) {
	prefixing := func(commands string) hook {
		return func(_ context.Context, cmd redis.Cmder, send func() error) error {
			if strings.HasPrefix(cmd.Name(), commands) {
				cmd.Args()[1] = "shop:" + cmd.Args()[1].(string)
			}
			return send()
		}
	}
	plain := closing(t, standalone(redis.UniversalOptions{}))
	for _, h := range []redis.Hook{prefixing("cache."), prefixing("cache.fresh"), copying{prefixing("cache.fresh")}} {
		client, a, b := closing(t, standalone(redis.UniversalOptions{})), newKey(), newKey()
		client.AddHook(h)
		must(t, plain.MSet(ctx, a, "theirs", b, "theirs", "shop:"+a, "ours", "shop:"+b, "ours").Err())
		cache := open[string](t, client, cacheguard.WithLocalCache(10))
		for i := 0; i < 50; i++ {
			if rows, err := cache.FetchMany(ctx, []string{a, b}, nil); rows[a] != "ours" || rows[b] != "ours" {
				t.Fatalf("got %q, %v", rows, err)
			}
		}
		if len(goroutinesIn("(*localCache)")) > 0 {
			t.Error("it makes copies on connections that lack the hook")
		}
	}
}

// untilLocal waits until a fetch of the key sends no command.
func untilLocal(t *testing.T, cache *cacheguard.Typed[string], client *redis.Client, key, want string) {
	until(t, "a local copy", func() bool {
		before := client.PoolStats()
		wantValue(t, cache, key, noQuery, want)
		after := client.PoolStats()
		return after.Hits+after.Misses == before.Hits+before.Misses
	})
}

// It takes the race detector: go-redis changes some of a client's options as it connects.
func TestLocalCacheStartsWhileTheClientConnects(t *testing.T) {
	for i := 0; i < 10; i++ {
		client, key := closing(t, standalone(redis.UniversalOptions{})), newKey()
		cache := open[string](t, client, cacheguard.WithLocalCache(10))
		connections := together(8, func(int) { wantError(t, client.BLPop(ctx, patience, key+"list").Err(), nil) })
		wantValue(t, cache, key, giving("row", nil), "row")
		untilLocal(t, cache, client, key, "row")
		must(t, client.RPush(ctx, key+"list", make([]any, 8)...).Err())
		connections()
	}
}

// tapped calls its function before each write.
type tapped struct {
	net.Conn
	before func(data string)
}

func (c tapped) Write(data []byte) (int, error) {
	c.before(string(data))
	return c.Conn.Write(data)
}

// A key has no copy while it is being read, so one that was read for each miss would never have one.
func TestHotKeyIsCopiedOnce(t *testing.T) {
	hot, last, fetched := newKey(), newKey(), make(chan struct{})
	var reads atomic.Int32
	client := closing(t, standalone(redis.UniversalOptions{Dialer: func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return tapped{conn, func(data string) {
			if strings.Contains(data, "cache.inspect") && strings.Contains(data, hot) {
				reads.Add(1)
				<-fetched
			}
		}}, err
	}}))
	must(t, client.MSet(ctx, hot, "row", last, "row").Err())
	cache := open[string](t, client, cacheguard.WithLocalCache(10))
	for i := 0; i < 20; i++ {
		wantValue(t, cache, hot, noQuery, "row")
	}
	close(fetched)
	if untilLocal(t, cache, client, last, "row"); reads.Load() != 1 { // Copies are made in turn.
		t.Errorf("it was read %d times", reads.Load())
	}
}

// After a planned failover, the old primary goes on answering until Sentinel demotes it.
func TestLocalCopiesGoWithAPrimaryThatSentinelHasReplaced(t *testing.T) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	_, port, _ := net.SplitHostPort(free.Addr().String())
	config := filepath.Join(t.TempDir(), "sentinel.conf")
	must(t, errors.Join(free.Close(), os.WriteFile(config, []byte("bind 127.0.0.1\nport "+port), 0o600)))
	startServer(t, config, "--sentinel")
	sentinel := closing(t, redis.NewSentinelClient(&redis.Options{Addr: free.Addr().String(), ReadTimeout: patience}))
	until(t, "Sentinel", func() bool { return sentinel.Ping(ctx).Err() == nil })
	key := newKey()
	appoint := func(primary *redis.Client, row string) {
		host, port, _ := net.SplitHostPort(primary.Options().Addr)
		sentinel.Remove(ctx, "main")
		must(t, errors.Join(primary.Set(ctx, key, row, 0).Err(), sentinel.Monitor(ctx, "main", host, port, "1").Err()))
	}
	appoint(closing(t, standalone(redis.UniversalOptions{})), "old")
	client := closing(t, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{free.Addr().String()}, ReadTimeout: patience}))
	cache := open[string](t, client, cacheguard.WithLocalCache(10))
	untilLocal(t, cache, client, key, "old")
	appoint(nodeOf(closing(t, redis.NewClusterClient(patient(redis.UniversalOptions{}, "CLUSTER_PORT").Cluster())), key), "new")
	limited, cancel := context.WithTimeout(ctx, patience/2) // Every copy goes after a minute.
	defer cancel()
	until(t, "the new primary's row", func() bool {
		must(t, limited.Err())
		row, _ := cache.Fetch(ctx, key, noQuery)
		return row == "new"
	})
}

// deaf loses the server's messages about changes.
type deaf struct{ net.Conn }

func (c deaf) Read(data []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(data); !strings.Contains(string(data[:n]), "\r\nmessage\r\n") {
			return n, err
		}
	}
}

func TestLocalCopyGoesAtOnceWithAWriteThroughAnyCacheOfTheClient(t *testing.T) {
	client := closing(t, standalone(redis.UniversalOptions{Dialer: func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return deaf{conn}, err
	}}))
	reader, writer := open[string](t, client, cacheguard.WithLocalCache(10)), open[string](t, client)
	key, tag := newKey(), newKey()
	for _, write := range []func() error{
		func() error { return writer.Put(ctx, key, "new") },
		func() error { return writer.InvalidateTag(ctx, tag) },
		func() error { return writer.Queue(newKey()).Set(ctx, key, "new") },
	} {
		must(t, writer.Put(ctx, key, "old", cacheguard.WithTags(tag)))
		untilLocal(t, reader, client, key, "old")
		must(t, write())
		wantValue(t, reader, key, giving("new", nil), "new")
	}
}

// silent drops the next locking read, which therefore gets no answer.
type silent struct {
	net.Conn
	armed *atomic.Bool
}

func (c silent) Write(data []byte) (int, error) {
	if strings.Contains(string(data), "cache.getlock") && c.armed.Swap(false) {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

func TestKeyRecoversFromALostReadOnAClientThatHasOnlyContextTimeouts(t *testing.T) {
	var armed atomic.Bool
	armed.Store(true)
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return silent{conn, &armed}, err
	}
	client := standalone(redis.UniversalOptions{Dialer: dial, ReadTimeout: -1, ContextTimeoutEnabled: true})
	defer client.Close() // Before the cache, whose Close waits for the read.
	cache, key := open[string](t, client), newKey()
	until(t, "a load", func() bool {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		row, _ := cache.Fetch(ctx, key, giving("row", nil))
		return row == "row"
	})
}

func TestDirectLoadDoesNotWaitForThePlaceOfTheLoaderThatNeedsIt(t *testing.T) {
	client := closing(t, standalone(redis.UniversalOptions{}))
	client.AddHook(hook(func(context.Context, redis.Cmder, func() error) error { return io.EOF }))
	cache := open[string](t, client, cacheguard.WithDirectLoads(1), cacheguard.WithMaxWait(0))
	wantValue(t, cache, "child", func(ctx context.Context) (string, error) {
		return cache.Fetch(ctx, "parent", func(ctx context.Context) (string, error) {
			return cache.Fetch(ctx, "root", giving("row", nil))
		})
	}, "row")
}

func TestOutageIsNoticedByCallersWhoseDeadlinesComeBeforeTheTimeout(t *testing.T) {
	client := closing(t, standalone(redis.UniversalOptions{}))
	client.AddHook(hook(func(ctx context.Context, _ redis.Cmder, _ func() error) error {
		if hurried, ok := ctx.(deadline); ok {
			hurried.pass()
			return ctx.Err()
		}
		return io.ErrUnexpectedEOF
	}))
	cache := open[string](t, client, cacheguard.WithDirectLoads(1))
	until(t, "a direct load", func() bool {
		row, _ := cache.Fetch(newDeadline(), newKey(), giving("row", nil))
		return row == "row"
	})
}

func TestCrowdLargerThanThePoolLoadsOnce(t *testing.T) {
	onEach(t, redis.UniversalOptions{PoolSize: 8}, func(t *testing.T, client redis.UniversalClient) {
		cache, key := open[string](t, client), newKey()
		var loads atomic.Int32
		together(100, func(int) {
			wantValue(t, cache, key, func(context.Context) (string, error) {
				loads.Add(1)
				return "row", nil
			}, "row")
		})()
		if loads.Load() != 1 {
			t.Errorf("%d loads", loads.Load())
		}
	})
}

func TestGuardInAnotherSlotHidesNoStaleValue(t *testing.T) {
	onEach(t, redis.UniversalOptions{}, func(t *testing.T, client redis.UniversalClient) {
		filter, key := cacheguard.NewFilter(client, newKey()), newKey()
		must(t, filter.Rebuild(ctx, 0.0001, 10, func(func(string, error) bool) {}))
		cache := open[string](t, client, cacheguard.WithGuard(filter, nil), cacheguard.WithStale(time.Hour))
		must(t, errors.Join(cache.Put(ctx, key, "old"), cache.Invalidate(ctx, key, cacheguard.KeepStale(time.Hour))))
		wantValue(t, cache, key, giving("", errDown), "old")
	})
}

func TestUnblockedWaiterReadsAgain(t *testing.T) {
	onEach(t, redis.UniversalOptions{}, func(t *testing.T, client redis.UniversalClient) {
		cache, key := open[string](t, client), newKey()
		node, blocked := nodeOf(client, key), regexp.MustCompile(`(?m)^id=(\d+) .* flags=b `)
		must(t, client.Do(ctx, "CACHE.GETLOCK", key).Err())
		waiter := together(1, func(int) { wantValue(t, cache, key, noQuery, "row") })
		until(t, "an unblocked waiter", func() bool {
			match := blocked.FindStringSubmatch(node.ClientList(ctx).Val())
			return match != nil && node.Do(ctx, "CLIENT", "UNBLOCK", match[1], "ERROR").Val() == int64(1)
		})
		must(t, client.Set(ctx, key, "row", 0).Err())
		waiter()
	})
}

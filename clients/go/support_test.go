package cacheguard_test

// The shared suite tests what all the libraries do. These tests are for what is particular to Go.

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	cacheguard "cacheguard/clients/go"
)

const patience = time.Minute // Before anything counts as hung. It is no measure of speed.

var (
	ctx     = context.Background()
	errDown = errors.New("the database is down")
	noQuery = giving("the database was queried", nil)
	keys    atomic.Int64
)

func TestMain(m *testing.M) {
	if os.Getenv("STANDALONE_PORT") == "" || os.Getenv("CLUSTER_PORT") == "" {
		log.Fatal("these tests need servers: run clients/test go")
	}
	os.Setenv("REDIS_ADDR", address("STANDALONE_PORT")) // For the examples.
	client := standalone(redis.UniversalOptions{})
	if err := errors.Join(client.FlushAll(ctx).Err(), client.Close()); err != nil {
		log.Fatal(err)
	}
	if flag.Parse(); !testing.Verbose() {
		slog.SetDefault(slog.New(slog.NewTextHandler(io.Discard, nil)))
		log.SetOutput(os.Stderr)
	}
	keys.Store(time.Now().UnixNano())
	m.Run()
}

type loader = func(context.Context) (string, error)

func giving(row string, err error) loader {
	return func(context.Context) (string, error) { return row, err }
}

func newKey() string { return fmt.Sprint("key:", keys.Add(1)) }

func address(variable string) string { return "127.0.0.1:" + os.Getenv(variable) }

func patient(o redis.UniversalOptions, variable string) *redis.UniversalOptions {
	if o.Addrs = []string{address(variable)}; o.ReadTimeout == 0 {
		o.ReadTimeout = patience
	}
	return &o
}

func standalone(o redis.UniversalOptions) *redis.Client {
	return redis.NewClient(patient(o, "STANDALONE_PORT").Simple())
}

func onEach(t *testing.T, o redis.UniversalOptions, test func(*testing.T, redis.UniversalClient)) {
	t.Run("standalone", func(t *testing.T) { test(t, closing(t, standalone(o))) })
	t.Run("cluster", func(t *testing.T) {
		test(t, closing(t, redis.NewClusterClient(patient(o, "CLUSTER_PORT").Cluster())))
	})
}

func closing[C interface{ Close() error }](t *testing.T, c C) C {
	t.Cleanup(func() { c.Close() })
	return c
}

func open[T any](t *testing.T, client redis.UniversalClient, options ...cacheguard.Option) *cacheguard.Typed[T] {
	t.Helper()
	cache, err := cacheguard.New[T](client, time.Hour, append([]cacheguard.Option{cacheguard.WithMaxWait(patience)}, options...)...)
	must(t, err)
	return closing(t, cache)
}

func nodeOf(client redis.UniversalClient, key string) *redis.Client {
	if cluster, ok := client.(*redis.ClusterClient); ok {
		node, _ := cluster.MasterForKey(ctx, key)
		return node
	}
	return client.(*redis.Client)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got the error %v; want %v", got, want)
	}
}

func wantValue(t *testing.T, cache *cacheguard.Typed[string], key string, query loader, want string) {
	t.Helper()
	if got, err := cache.Fetch(ctx, key, query); got != want || err != nil {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func until(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for " + what)
		}
	}
}

func parked(node *redis.Client) int {
	count, _ := strconv.Atoi(node.InfoMap(ctx, "clients").Item("Clients", "blocked_clients"))
	return count
}

func untilParked(t *testing.T, node *redis.Client, count int) {
	t.Helper()
	until(t, fmt.Sprint(count, " waiters"), func() bool { return parked(node) >= count })
}

func configure(t *testing.T, node *redis.Client, name, value string) {
	before := node.ConfigGet(ctx, name).Val()[name]
	must(t, node.ConfigSet(ctx, name, value).Err())
	t.Cleanup(func() { node.ConfigSet(ctx, name, before) })
}

// together starts count goroutines, and returns the function that waits for them.
func together(count int, task func(index int)) (wait func()) {
	var group sync.WaitGroup
	for i := 0; i < count; i++ {
		group.Add(1)
		go func(i int) {
			defer group.Done()
			task(i)
		}(i)
	}
	return group.Wait
}

// deadline is a context whose deadline passes when the test says so.
type deadline struct {
	context.Context
	pass context.CancelFunc
}

func newDeadline() deadline {
	inner, cancel := context.WithCancel(ctx)
	return deadline{inner, cancel}
}

func (d deadline) Err() error {
	if d.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

// hook calls its function around each command, and before each command of a pipeline, which an error fails.
type hook func(ctx context.Context, cmd redis.Cmder, send func() error) error

func (hook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return h(ctx, cmd, func() error { return next(ctx, cmd) })
	}
}

func (h hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			if err := h(ctx, cmd, func() error { return nil }); err != nil {
				return err
			}
		}
		return next(ctx, cmds)
	}
}

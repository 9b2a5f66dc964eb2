package cacheguard

import (
	"context"
	cryptorand "crypto/rand"
	"encoding/hex"
	"errors"
	"math/rand"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// pipelineLength keeps a pipeline well within the client's timeout, which covers all of it.
	pipelineLength = 1000
	// retryTime is how long a write that must not be lost is repeated.
	retryTime = 5 * time.Second
	// spareTimeout bounds a command for which neither the client nor the context has a limit. It is
	// longer than any wait in the server.
	spareTimeout = 5 * time.Second
	maxWaiters   = 8
	// longestWait bounds one WAIT, and so Close: go-redis cannot interrupt a command.
	longestWait = time.Second
)

// A commander is a client, or one connection.
type commander interface {
	Process(context.Context, redis.Cmder) error
	Pipeline() redis.Pipeliner
}

type clusterClient interface {
	MasterForKey(context.Context, string) (*redis.Client, error)
}

// server sends commands through the user's client, and explains their errors.
type server struct {
	client         commander
	pool           any           // The client's options, which identify its pool. A wrapper may hide them.
	waiters        int           // How many of the pool's connections may WAIT.
	longestWait    time.Duration // It ends well before the client's read timeout.
	oneNode        bool          // Any two keys can be in one command.
	readReplicas   bool          // The client may send read-only commands to replicas.
	keepsDeadlines bool          // The client may end a command at its context's deadline.
	needsDeadline  bool          // The client's only timeouts are the deadlines of contexts.
	refusesMany    atomic.Bool   // CACHE.MFRESH has been refused.
	keyProbe       atomic.Int32
}

func newServer(client redis.UniversalClient) *server {
	s := &server{client: client}
	var size, active int
	var timeout time.Duration
	switch client := client.(type) {
	case interface{ Options() *redis.Options }:
		o := client.Options()
		s.pool, s.keepsDeadlines, s.oneNode = o, o.ContextTimeoutEnabled, true
		size, active, timeout = o.PoolSize, o.MaxActiveConns, o.ReadTimeout
	case interface{ Options() *redis.ClusterOptions }:
		o := client.Options()
		s.pool, s.keepsDeadlines, s.readReplicas = o, o.ContextTimeoutEnabled, o.ReadOnly
		size, active, timeout = o.PoolSize, o.MaxActiveConns, o.ReadTimeout
	case interface{ Options() *redis.RingOptions }:
		o := client.Options()
		s.pool, s.keepsDeadlines = o, o.ContextTimeoutEnabled
		size, active, timeout = o.PoolSize, o.MaxActiveConns, o.ReadTimeout
	default:
		s.readReplicas, s.keepsDeadlines, timeout = true, true, 2*longestWait
	}
	if size <= 0 { // It is hidden, or left to go-redis, whose default is at least this.
		size = 8
	}
	if active > 0 {
		size = min(size, active)
	}
	s.waiters, s.longestWait, s.needsDeadline = min(size/2, maxWaiters), longestWait, s.keepsDeadlines && timeout <= 0
	if timeout > 0 {
		s.longestWait = min(timeout/2, longestWait)
	}
	return s
}

// bound gives a deadline to a command that would have no limit. A locking read outlives its caller's
// context, and one that never ended would hold up every later fetch of its key.
func (s *server) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok || !s.needsDeadline {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, spareTimeout)
}

// send runs the commands, and leaves each one's error in it.
func (s *server) send(ctx context.Context, cmds ...redis.Cmder) { s.route(ctx, cmds, false) }

// read is send for read-only commands. It keeps them from a replica, which may have missed an
// invalidation.
func (s *server) read(ctx context.Context, cmds ...redis.Cmder) { s.route(ctx, cmds, s.readReplicas) }

func (s *server) route(ctx context.Context, cmds []redis.Cmder, pin bool) {
	if len(cmds) == 1 && !pin {
		ctx, cancel := s.bound(ctx)
		defer cancel()
		cmds[0].SetErr(s.client.Process(ctx, cmds[0]))
		return
	}
	for len(cmds) > 0 {
		part := cmds[:min(len(cmds), pipelineLength)]
		pipe := s.client.Pipeline()
		for _, cmd := range part {
			_ = pipe.Process(ctx, cmd) // It only queues.
		}
		if pin {
			_ = pipe.Process(ctx, toPrimaries(ctx, part[0]))
		}
		bounded, cancel := s.bound(ctx)
		sent, err := pipe.Exec(bounded)
		cancel()
		// If it gets no connection, go-redis may leave the commands without an error, and each would
		// then read as an empty value.
		unsent := err != nil && !slices.ContainsFunc(sent, func(cmd redis.Cmder) bool { return cmd.Err() != nil })
		if unsent || !slices.ContainsFunc(part, func(cmd redis.Cmder) bool { return !unreachable(cmd.Err()) }) {
			for _, cmd := range cmds { // The rest would only pay the same timeout.
				cmd.SetErr(err)
			}
			return
		}
		cmds = cmds[len(part):]
	}
}

// do runs one command, and explains its error.
func (s *server) do(ctx context.Context, key string, args ...any) (*redis.Cmd, error) {
	// A hook may change a command in place, as with a key prefix, and a retry uses args again.
	cmd := redis.NewCmd(ctx, slices.Clone(args)...)
	s.send(ctx, cmd)
	return cmd, s.explain(ctx, key, cmd.Err())
}

// explain names the cause of the error that a command on key got. A nil reply is no error.
func (s *server) explain(ctx context.Context, key string, err error) error {
	switch {
	case err == nil || errors.Is(err, redis.Nil):
		return nil
	case replyOf(err) == "" && ended(ctx) != nil:
		return ended(ctx)
	case replied(err, "OOM invalidated"):
		return because(ErrIncomplete, err)
	case temporary(err):
		return because(ErrUnavailable, err)
	case unknownCommand(err) || replied(err, "ERR") && s.lacks(ctx, "cache.confirm", key):
		// Unlike MODULE LIST and INFO, this needs no permission: an ACL never hides a command's absence.
		if s.lacks(ctx, "cache.value", key) {
			return because(ErrNoModule, err)
		}
		return because(ErrOldModule, err)
	}
	return err
}

func (s *server) lacks(ctx context.Context, command, key string) bool {
	cmd := redis.NewCmd(ctx, command, key)
	s.read(ctx, cmd)
	return unknownCommand(cmd.Err())
}

// insist repeats an attempt while Redis is unavailable, for retryTime or until ctx ends. It follows
// a change that has been committed, so the first attempt is made even if ctx has ended.
func insist(ctx context.Context, stop <-chan struct{}, attempt func(context.Context) error) error {
	giveUp := time.Now().Add(retryTime)
	var pause backoff
	for {
		err := attempt(context.WithoutCancel(ctx))
		if !errors.Is(err, ErrUnavailable) || time.Now().After(giveUp) {
			return err
		}
		if !sleep(ctx, stop, pause.next()) {
			return errors.Join(err, ctx.Err())
		}
	}
}

// randomID names a batch or a change.
func randomID() string {
	var id [12]byte
	_, _ = cryptorand.Read(id[:]) // It does not fail on any system that Go supports.
	return hex.EncodeToString(id[:])
}

// backoff gives pauses that grow from about 5 ms to about 100 ms.
type backoff time.Duration

func (b *backoff) next() time.Duration {
	*b = min(max(*b*2, backoff(5*time.Millisecond)), backoff(100*time.Millisecond))
	return time.Duration(*b)*3/4 + time.Duration(rand.Int63n(int64(*b)/2))
}

// sleep reports whether all of d passed before ctx ended or stop was signalled.
func sleep(ctx context.Context, stop <-chan struct{}, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
	case <-stop:
	}
	return false
}

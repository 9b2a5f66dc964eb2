package cacheguard

import (
	"context"
	cryptorand "crypto/rand"
	"encoding/hex"
	"errors"
	"math/rand"
	"slices"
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
)

// server sends commands through the user's client, and explains their errors.
type server struct {
	client         redis.UniversalClient
	parking        parking
	oneNode        bool // Any two keys can be in one command.
	readReplicas   bool // The client may send read-only commands to replicas.
	ring           bool // The servers know nothing of each other.
	keepsDeadlines bool // The client may end a command at its context's deadline.
	needsDeadline  bool // The client's only timeouts are the deadlines of contexts.
}

func newServer(client redis.UniversalClient) server {
	s := server{client: client}
	switch client := client.(type) {
	case interface{ Options() *redis.Options }:
		o := client.Options()
		s.parking = newParking(o, o.PoolSize, o.MaxActiveConns, o.ReadTimeout)
		s.oneNode, s.keepsDeadlines, s.needsDeadline = true, o.ContextTimeoutEnabled, o.ContextTimeoutEnabled && o.ReadTimeout <= 0
	case interface{ Options() *redis.ClusterOptions }:
		o := client.Options()
		s.parking = newParking(o, o.PoolSize, o.MaxActiveConns, o.ReadTimeout)
		s.readReplicas, s.keepsDeadlines, s.needsDeadline = o.ReadOnly, o.ContextTimeoutEnabled, o.ContextTimeoutEnabled && o.ReadTimeout <= 0
	case interface{ Options() *redis.RingOptions }:
		o := client.Options()
		s.parking = newParking(o, o.PoolSize, o.MaxActiveConns, o.ReadTimeout)
		s.ring, s.keepsDeadlines, s.needsDeadline = true, o.ContextTimeoutEnabled, o.ContextTimeoutEnabled && o.ReadTimeout < 0
	default: // A wrapper hides the options.
		s.parking, s.readReplicas, s.keepsDeadlines = newParking(nil, 0, 0, 0), true, true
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
		return &clientError{ErrIncomplete, err}
	case temporary(err):
		return &clientError{ErrUnavailable, err}
	case unknownCommand(err) || replied(err, "ERR") && s.lacks(ctx, "cache.confirm", key):
		// Unlike MODULE LIST and INFO, this needs no permission: an ACL never hides a command's absence.
		if s.lacks(ctx, "cache.value", key) {
			return &clientError{ErrNoModule, err}
		}
		return &clientError{ErrOldModule, err}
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

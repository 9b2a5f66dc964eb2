package cacheguard

// This file has the reads that take no lock, with which a fetch begins. They are all that a hit runs.

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// private reports whether a caller loads with no lock and shares nothing, because it may see rows
// that are not committed, or its view is older than the server can judge.
func private(p *policy, s *scope) bool {
	return s != nil && (s.hasWritten() || s.lag(time.Now(), p.lag) > maxShort)
}

// margin returns how long a value must stay fresh to be a plain hit.
func margin(p *policy, s *scope) time.Duration {
	if private(p, s) { // It cannot refresh the value.
		return 0
	}
	return p.early
}

// hit returns the value of a hit that can be decoded, and reports it.
func hit[T any](ctx context.Context, p *policy, key string, a answer) (value T, ok bool) {
	if a.status != statusHit {
		return value, false
	}
	value, err := decode[T](p, key, a.value, a.bytes)
	if err == nil {
		p.emit(ctx, Event{Kind: EventHit, Key: key})
	}
	return value, err == nil
}

// recall answers from what this process knows, if Redis need not or must not be asked.
func (e *engine) recall(ctx context.Context, p *policy, s *scope, key string) answer {
	if s.changed(key) || e.isDown(ctx, p, key) || e.siblings.isUnsent(key) {
		return answer{status: statusBypassed}
	} else if e.local != nil && runningIn(ctx) == nil { // A loader would keep an outdated copy for a whole TTL.
		return e.local.get(ctx, key, margin(p, s))
	}
	return answer{}
}

// readFresh gives no status if the key needs a locking read.
func (e *engine) readFresh(ctx context.Context, p *policy, s *scope, key string) answer {
	if a := e.recall(ctx, p, s, key); a.status != "" {
		return a
	}
	// A guard in another slot is asked before the locking read, and must not hide a value.
	if e.misses.skipsFresh() && ctx.Err() == nil && !private(p, s) && (p.guard == nil || e.oneNode) {
		return answer{status: statusSkipped}
	}
	return e.sendFresh(ctx, p, s, key)
}

func (e *engine) sendFresh(ctx context.Context, p *policy, s *scope, key string) answer {
	cmd := freshCmd(ctx, key, margin(p, s))
	if e.read(ctx, cmd); cmd.Err() == nil {
		e.misses.hit()
	}
	return e.freshAnswer(ctx, key, cmd)
}

func freshCmd(ctx context.Context, key string, margin time.Duration) *redis.StringCmd {
	if margin > 0 {
		return redis.NewStringCmd(ctx, "cache.fresh", key, millis(margin))
	}
	return redis.NewStringCmd(ctx, "cache.fresh", key)
}

func (s *server) freshAnswer(ctx context.Context, key string, cmd *redis.StringCmd) answer {
	bytes, err := cmd.Bytes()
	if err == nil {
		return answer{status: statusHit, value: cmd.Val(), bytes: bytes}
	} else if err == redis.Nil || interrupted(err) {
		return answer{}
	}
	return answer{err: s.explain(ctx, key, err)}
}

// readManyFresh is readFresh for each key, in one command if that will do, and else in a pipeline.
func (e *engine) readManyFresh(ctx context.Context, p *policy, s *scope, keys []string) []answer {
	answers, asked := make([]answer, len(keys)), make([]int, 0, len(keys))
	args := append(make([]any, 0, 1+len(keys)), "cache.mfresh")
	for i, key := range keys {
		if answers[i] = e.recall(ctx, p, s, key); answers[i].status == "" {
			asked, args = append(asked, i), append(args, key)
		}
	}
	if len(asked) > 1 && e.oneNode && margin(p, s) == 0 && !e.refusesMany.Load() && e.keepsKeys(ctx, keys[0]) {
		cmd := redis.NewSliceCmd(ctx, args...)
		e.read(ctx, cmd)
		if err := cmd.Err(); cmd.Args()[1] == keys[asked[0]] && (err == nil || unreachable(err)) {
			err = e.explain(ctx, keys[0], err)
			for n, i := range asked {
				if answers[i].err = err; err == nil && cmd.Val()[n] != nil {
					answers[i].status, answers[i].value = statusHit, cmd.Val()[n].(string)
				}
			}
			return answers
		}
		e.refusesMany.Store(true) // As an ACL may, or a cluster's node that a plain client talks to.
	}
	cmds := make([]redis.Cmder, len(asked))
	for n, i := range asked {
		cmds[n] = freshCmd(ctx, keys[i], margin(p, s))
	}
	e.read(ctx, cmds...)
	for n, i := range asked {
		if n > 0 && unknownCommand(cmds[n].Err()) { // One diagnosis does for all the keys.
			answers[i] = answers[asked[0]]
		} else {
			answers[i] = e.freshAnswer(ctx, keys[i], cmds[n].(*redis.StringCmd))
		}
	}
	return answers
}

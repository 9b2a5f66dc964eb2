package cacheguard

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// A question is a locking read. Callers share one only if their questions are equal.
type question struct {
	key              string
	early, lag       time.Duration
	filter, item     string
	batch            string
	only             *caller // If set, nobody else shares the read.
	logical, guarded bool
	direct           bool // Redis is not asked.
	kind             kind // Of the callers of a direct load.
}

func newQuestion(p *policy, key string) question {
	q := question{key: key, logical: p.stale > 0, early: p.early, lag: p.lag}
	if p.guard != nil {
		q.guarded, q.filter, q.item = true, p.guard.name, p.item(p.bare(key))
	}
	return q
}

// The statuses of an answer. A stale value has the status of a hit here.
const (
	statusHit    = "hit"
	statusAbsent = "absent"
	statusMiss   = "miss"
	statusBusy   = "busy"
	statusShed   = "shed"

	// These are not the server's.
	statusBypassed = "bypassed" // Redis must not be asked about the key.
	statusSkipped  = "skipped"  // CACHE.FRESH was not sent.
	statusFailed   = "failed"   // The shared load ended in the answer's error.
	statusPassed   = "passed"   // The shared load's result was for its own caller only.
)

// An answer is what a read gave, or a load that the caller shared.
type answer struct {
	status string
	value  string
	bytes  []byte // The value again, if only one caller has it.
	token  string
	time   time.Duration // What WITHTTL appends.
	floor  int64
	err    error
	// unstored says that the value is stale or was handed over, or that its fill was not stored.
	unstored bool
	refused  bool // The server refused the locking read, so this is a plain one's answer.
}

// plainMiss grants a direct load.
var plainMiss = answer{status: statusMiss, floor: noVersion}

func (a answer) grantsLoad() bool { return a.token != "" || a.status == statusMiss }

func (s *server) lockingRead(ctx context.Context, q question, wait, lag time.Duration) *redis.Cmd {
	args := append(make([]any, 0, 4), "cache.getlock", q.key)
	if q.guarded && s.oneNode {
		args[0] = "cache.bloomget"
		if args = append(args, q.filter, q.item); q.logical {
			args = append(args, "logical")
		}
	} else if q.logical {
		args[0] = "cache.logicalget"
	}
	args = append(args, "withttl", "withversion")
	if wait > 0 {
		args = append(args, "wait", millis(wait))
	}
	if q.early > 0 {
		args = append(args, "early", millis(q.early))
	}
	if lag >= time.Millisecond {
		args = append(args, "lag", millis(min(lag, maxShort).Truncate(time.Millisecond)))
	}
	if q.batch != "" {
		args = append(args, "batch", q.batch)
	}
	return redis.NewCmd(ctx, args...)
}

// ask sends the questions, which have the same filter, in a pipeline. Only a lone one may wait.
func (s *server) ask(ctx context.Context, wait, lag time.Duration, questions ...question) []answer {
	answers := make([]answer, len(questions))
	if !s.oneNode {
		s.checkGuard(ctx, questions, answers)
	}
	cmds := make([]redis.Cmder, 0, len(questions))
	for i, q := range questions {
		if q.direct {
			answers[i] = plainMiss
		} else if answers[i].status == "" && answers[i].err == nil {
			cmds = append(cmds, s.lockingRead(ctx, q, wait, lag))
		}
	}
	s.send(ctx, cmds...)
	for i, q := range questions {
		a := &answers[i]
		if a.status != "" || a.err != nil {
			continue
		}
		switch *a, cmds = parseAnswer(cmds[0].(*redis.Cmd)), cmds[1:]; {
		case a.err == nil:
			a.unstored = a.unstored || wait > 0 && a.time == 0
		case interrupted(a.err):
			*a = answer{status: statusBusy}
		default:
			if a.err = s.explain(ctx, q.key, a.err); refusesWrites(a.err) {
				if held := s.peek(ctx, q)[0]; held.status != "" {
					*a = held
					a.refused = true
				}
			}
		}
	}
	return answers
}

// checkGuard answers the questions that their filter rejects, where it may be in another slot.
func (s *server) checkGuard(ctx context.Context, questions []question, answers []answer) {
	var guarded, peeked []int
	var items []any
	for i, q := range questions {
		if q.guarded && !q.direct {
			guarded, items = append(guarded, i), append(items, q.item)
		}
	}
	if guarded == nil {
		return
	}
	filter := questions[guarded[0]].filter
	cmd := redis.NewCmd(ctx, append([]any{"cache.bfcheck", filter}, items...)...)
	s.read(ctx, cmd)
	passed, err := cmd.Int64Slice()
	if err = s.explain(ctx, filter, err); errors.Is(err, ErrUnavailable) {
		return // A guard fails open, and the key's node may be well.
	}
	var peeks []question
	for n, i := range guarded {
		if answers[i].err = err; err == nil && passed[n] == 0 {
			if answers[i].status = statusAbsent; questions[i].logical || questions[i].early > 0 {
				peeks, peeked = append(peeks, questions[i]), append(peeked, i)
			}
		}
	}
	// As with CACHE.BLOOMGET, a value to serve comes before the filter.
	for n, a := range s.peek(ctx, peeks...) {
		if a.status == statusHit {
			answers[peeked[n]].status = ""
		}
	}
}

// peek reads with no lock. An answer has no status unless there is something to serve. CACHE.GET
// alone would also give a value from a snapshot that is older than a crash.
func (s *server) peek(ctx context.Context, questions ...question) []answer {
	var cmds []redis.Cmder
	for _, q := range questions {
		cmds = append(cmds, redis.NewCmd(ctx, "cache.inspect", q.key), redis.NewCmd(ctx, "cache.get", q.key, "withttl"))
	}
	s.read(ctx, cmds...)
	answers := make([]answer, len(questions))
	for i, q := range questions {
		fields, a := parseFields(cmds[2*i].(*redis.Cmd)), parseAnswer(cmds[2*i+1].(*redis.Cmd))
		if err := cmds[2*i].Err(); err != nil && err != redis.Nil {
			answers[i].err = err
		} else if a.err != nil || len(fields) > 0 && fields["distrusted"] == nil && a.status != statusMiss && (!a.unstored || q.logical) {
			answers[i] = a
		}
	}
	return answers
}

// inspect returns the fields of CACHE.INSPECT, of which a missing key has none.
func (s *server) inspect(ctx context.Context, key string) (map[any]any, error) {
	cmd := redis.NewCmd(ctx, "cache.inspect", key)
	s.read(ctx, cmd)
	return parseFields(cmd), s.explain(ctx, key, cmd.Err())
}

func (s *server) mayBeLocked(ctx context.Context, key string) bool {
	fields, err := s.inspect(ctx, key)
	lockTime, _ := fields["lock-ms"].(int64)
	return err != nil || lockTime > 0
}

func parseFields(cmd *redis.Cmd) map[any]any {
	fields, ok := cmd.Val().(map[any]any)
	if pairs, _ := cmd.Val().([]any); !ok { // RESP2 has no maps.
		for fields = map[any]any{}; len(pairs) >= 2; pairs = pairs[2:] {
			fields[pairs[0]] = pairs[1]
		}
	}
	return fields
}

// parseAnswer reads [status, value, token, ms] and, after WITHVERSION, the floor.
func parseAnswer(cmd *redis.Cmd) answer {
	reply, err := cmd.Slice()
	if err == nil && len(reply) < 4 {
		err = fmt.Errorf("cacheguard: %s gave %d fields", cmd.Name(), len(reply))
	}
	if err != nil {
		return answer{err: err}
	}
	a := answer{floor: noVersion}
	if a.status, _ = reply[0].(string); a.status == "stale" {
		a.status, a.unstored = statusHit, true
	}
	a.value, _ = reply[1].(string)
	a.token, _ = reply[2].(string)
	ms, _ := reply[3].(int64)
	a.time = time.Duration(ms) * time.Millisecond
	if floor, ok := reply[len(reply)-1].(string); ok {
		a.floor, _ = strconv.ParseInt(floor, 10, 64)
	}
	return a
}

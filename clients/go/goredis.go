package cacheguard

// This file has the things that go-redis has no option for. Each relies on how the client
// behaves, and has a test in client_test.go that runs on its oldest and its newest release.

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// toPrimaries returns a command that takes the rest of its pipeline to primaries, since a cluster
// client uses replicas only for a pipeline that has no write. It renews a lock that nobody holds. A
// command with no key, such as PING, would also do, but could go to another node that is down.
func toPrimaries(ctx context.Context, first redis.Cmder) redis.Cmder {
	return redis.NewCmd(ctx, "cache.renew", first.Args()[1], "none")
}

// The states of a server's keyProbe.
const (
	keysUnknown = iota
	keysProbed  // They are changed, or the probe is out.
	keysKept
)

// keepsKeys reports whether keys reach the server as they are given. A hook that adds a prefix may
// know only of a command's first key, or only of some commands, and no other client has that hook.
//
// To find out, one CACHE.FRESH goes through the hooks, and fails as it is being written. Its last
// argument is replaced only then, so a copy that a hook has made of the command lacks that one.
func (s *server) keepsKeys(ctx context.Context, key string) bool {
	if s.keyProbe.CompareAndSwap(keysUnknown, keysProbed) {
		var state atomic.Int32
		defer func() { s.keyProbe.Store(state.Load()) }()
		args := []any{"cache.fresh", key, nil, onWrite(func() error { return errProbe })}
		args[2] = onWrite(func() error {
			state.Store(keysProbed)
			args[3] = onWrite(func() error {
				if args[1] == key {
					state.Store(keysKept)
				}
				return errProbe
			})
			return nil
		})
		s.send(ctx, redis.NewStringCmd(ctx, args...))
		return state.Load() == keysKept
	}
	return s.keyProbe.Load() == keysKept
}

var errProbe = errors.New("cacheguard: this command only tests the client's hooks, and was not sent")

// onWrite is an empty argument that is called when the client writes it.
type onWrite func() error

func (f onWrite) MarshalBinary() ([]byte, error) { return nil, f() }

// newClientLike returns a RESP2 client of the same server, which sends no command twice. It leaves
// out the options of a newer go-redis that are for RESP3, and that their own client goes on changing.
func newClientLike(o redis.Options) *redis.Client {
	o.Protocol, o.MinIdleConns, o.MaxActiveConns, o.MaxRetries = 2, 0, 0, -1
	for _, name := range []string{"MaintNotificationsConfig", "PushNotificationProcessor", "ClientSideCacheConfig", "ClientSideCache"} {
		if field := reflect.ValueOf(&o).Elem().FieldByName(name); field.IsValid() {
			field.SetZero()
		}
	}
	return redis.NewClient(&o)
}

// locate returns the address that a client of one server now connects to, or "" if there is none. A
// failover client tells only by dialling.
func locate(ctx context.Context, o *redis.Options) string {
	if o == nil {
		return ""
	} else if o.Addr != "FailoverClient" {
		return o.Addr
	}
	conn, err := o.Dialer(ctx, o.Network, o.Addr)
	if err != nil {
		return ""
	}
	defer conn.Close()
	return fmt.Sprint(conn.RemoteAddr())
}

// once returns a command that the client does not send again after a timeout or a broken
// connection. A cluster's redirections are still followed.
func once(cmd *redis.Cmd) redis.Cmder {
	if _, ok := any(cmd).(interface{ NoRetry() bool }); ok {
		return noRetryCmd{cmd}
	}
	cmd.Args()[0] = &onceName{cmd: cmd, name: cmd.Name()}
	return cmd
}

// unanswered reports whether the server may have run a command from once, with no reply.
func unanswered(cmd *redis.Cmd) bool {
	if cmd.Err() == nil || replyOf(cmd.Err()) != "" {
		return false
	}
	if name, ok := cmd.Args()[0].(*onceName); ok {
		return name.sent
	}
	var failed *net.OpError
	return !errors.As(cmd.Err(), &failed) || failed.Op != "dial"
}

// noRetryCmd is how go-redis is told so from 9.19 on.
type noRetryCmd struct{ *redis.Cmd }

func (noRetryCmd) NoRetry() bool { return true }

// onceName does the same on earlier versions. They marshal it anew for each attempt, and give up if
// that fails.
type onceName struct {
	cmd  *redis.Cmd
	name string
	sent bool
}

func (n *onceName) String() string { return n.name }

func (n *onceName) MarshalBinary() ([]byte, error) {
	// A cluster client leaves each attempt's error in the command. After such a reply, nothing was written.
	if n.sent && replyOf(n.cmd.Err()) == "" {
		return nil, errors.New("the connection failed, and the command was not sent again")
	}
	n.sent = true
	n.cmd.SetErr(nil)
	return []byte(n.name), nil
}

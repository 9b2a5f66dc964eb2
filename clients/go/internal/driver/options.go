package main

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	cacheguard "cacheguard/clients/go"
)

type options struct {
	TTL           *millis  `json:"ttl_ms"`
	NullTTL       *millis  `json:"null_ttl_ms"`
	Stale         *millis  `json:"stale_ms"`
	Early         *millis  `json:"early_ms"`
	MaxWait       *millis  `json:"max_wait_ms"`
	MaxLoad       *millis  `json:"max_load_ms"`
	Jitter        *millis  `json:"jitter_ms"`
	Lag           *millis  `json:"lag_ms"`
	Backoff       *millis  `json:"backoff_ms"`
	Shed          *bool    `json:"shed_at_max_wait"`
	GuardSource   *message `json:"guard_source"`
	JitterPercent *int     `json:"jitter_percent"`
	Refreshes     *int     `json:"background_refresh"`
	DirectLoads   *int     `json:"direct_loads"`
	LocalSize     *int     `json:"local_size"`
	Tags          []string
	Version       *json.Number
	Guard, Codec  string
	Fallback      json.RawMessage
}

func withTime[O any](list []O, value *millis, option func(time.Duration) O) []O {
	if value == nil {
		return list
	}
	return append(list, option(value.duration()))
}

func with[O, V any](list []O, value *V, option func(V) O) []O {
	if value == nil {
		return list
	}
	return append(list, option(*value))
}

// withVersion fails for a version that Go's type for one cannot hold.
func withVersion[O any](list []O, value *json.Number, option func(int64) O) ([]O, error) {
	if value == nil {
		return list, nil
	}
	version, err := parseVersion(*value)
	return append(list, option(version)), err
}

func (c *cache[T]) options(o options) ([]cacheguard.Option, error) {
	list := []cacheguard.Option{cacheguard.WithTags(o.Tags...)}
	list = withTime(list, o.TTL, cacheguard.WithTTL)
	list = withTime(list, o.NullTTL, cacheguard.WithNullTTL)
	list = withTime(list, o.Stale, cacheguard.WithStale)
	list = withTime(list, o.Early, cacheguard.WithEarly)
	list = withTime(list, o.MaxWait, cacheguard.WithMaxWait)
	list = withTime(list, o.MaxLoad, cacheguard.WithMaxLoad)
	list = withTime(list, o.Jitter, cacheguard.WithJitter)
	list = withTime(list, o.Lag, cacheguard.WithLag)
	list = withTime(list, o.Backoff, cacheguard.WithBackoff)
	list = with(list, o.Shed, cacheguard.WithShedAtMaxWait)
	list = with(list, o.JitterPercent, cacheguard.WithJitterPercent)
	list = with(list, o.Refreshes, cacheguard.WithBackgroundRefresh)
	list = with(list, o.DirectLoads, cacheguard.WithDirectLoads)
	list = with(list, o.LocalSize, cacheguard.WithLocalCache)
	if o.Guard != "" {
		item := func(key string) string { return key[strings.LastIndex(key, ":")+1:] }
		list = append(list, cacheguard.WithGuard(cacheguard.NewFilter(c.client, o.Guard, c.prefix), item))
	}
	if !isNull(o.Fallback) {
		list = append(list, cacheguard.WithFallback(func(context.Context, string, *cacheguard.ShedError) (T, error) {
			return parse[T](o.Fallback)
		}))
	}
	return withVersion(list, o.Version, cacheguard.WithVersion)
}

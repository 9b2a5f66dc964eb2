package cacheguard_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	cacheguard "cacheguard/clients/go"
)

type Product struct {
	Name  string `json:"name"`
	Price int    `json:"price"`
}

// connect returns a cache on the server at REDIS_ADDR, and the function that closes both.
func connect[T any](options ...cacheguard.Option) (*cacheguard.Typed[T], *redis.Client, func()) {
	rdb := redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR")})
	cache, err := cacheguard.New[T](rdb, 5*time.Minute, options...)
	check(err)
	return cache, rdb, func() { check(errors.Join(cache.Close(), rdb.Close())) }
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	rdb := redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR")})
	defer rdb.Close()
	products, err := cacheguard.New[Product](rdb, 5*time.Minute, cacheguard.WithStale(time.Minute))
	check(err)
	defer products.Close()

	for i := 0; i < 2; i++ {
		product, err := products.Fetch(ctx, "product:1", func(context.Context) (Product, error) {
			fmt.Println("query")
			return Product{"Lamp", 30}, nil
		})
		fmt.Println(product, err)
	}
	// Output:
	// query
	// {Lamp 30} <nil>
	// {Lamp 30} <nil>
}

func ExampleShedError() {
	products, _, disconnect := connect[Product](cacheguard.WithBackoff(time.Minute))
	defer disconnect()

	for i := 0; i < 2; i++ {
		_, err := products.Fetch(ctx, "product:2", func(context.Context) (Product, error) {
			return Product{}, errors.New("the database is down")
		})
		var shed *cacheguard.ShedError
		if errors.As(err, &shed) {
			fmt.Println("503, with Retry-After:", shed.RetryAfter > 0)
		} else {
			fmt.Println("500:", err)
		}
	}
	// Output:
	// 500: the database is down
	// 503, with Retry-After: true
}

func ExampleTyped_FetchWith() {
	products, _, disconnect := connect[Product]()
	defer disconnect()

	// A writer has committed version 8 of the row.
	check(products.Invalidate(ctx, "product:3", cacheguard.AtVersion(8), cacheguard.HoldFloor(time.Minute)))

	fmt.Println(products.FetchWith(ctx, "product:3", func(_ context.Context, load *cacheguard.Load) (Product, error) {
		if floor, changed := load.Floor(); changed {
			fmt.Println("reading the primary, as a replica may not have version", floor)
		}
		load.SetVersion(8)
		load.AddTags("brand:acme")
		return Product{"Desk", 120}, nil
	}))
	check(products.InvalidateTag(ctx, "brand:acme"))
	// Output:
	// reading the primary, as a replica may not have version 8
	// {Desk 120} <nil>
}

func ExampleTyped_FetchMany() {
	products, _, disconnect := connect[Product]()
	defer disconnect()
	check(products.Put(ctx, "product:4", Product{"Rug", 80}))

	keys := []string{"product:4", "product:5", "product:6"}
	fmt.Println(products.FetchMany(ctx, keys, func(_ context.Context, missing []string) (map[string]Product, error) {
		fmt.Println("one query for", missing)
		return map[string]Product{"product:5": {"Vase", 15}}, nil
	}))
	// Output:
	// one query for [product:5 product:6]
	// map[product:4:{Rug 80} product:5:{Vase 15}] <nil>
}

func ExampleFilter() {
	products, rdb, disconnect := connect[Product]()
	defer disconnect()

	ids := cacheguard.NewFilter(rdb, "product-ids")
	check(ids.Rebuild(ctx, 0.000001, 10_000, func(yield func(string, error) bool) {
		for _, id := range []string{"7", "8"} { // SELECT id FROM products
			if !yield(id, nil) {
				return
			}
		}
	}))
	guard := cacheguard.WithGuard(ids, func(key string) string { return strings.TrimPrefix(key, "product:") })

	query := func(context.Context) (Product, error) { return Product{"Sofa", 700}, nil }
	fmt.Println(products.Fetch(ctx, "product:7", query, guard))
	fmt.Println(products.Fetch(ctx, "product:999", query, guard))
	// Output:
	// {Sofa 700} <nil>
	// { 0} cacheguard: not found
}

func ExampleQueue() {
	likes, _, disconnect := connect[int64]()
	defer disconnect()
	queue := likes.Queue("{posts}queue")

	for i := 0; i < 2; i++ {
		fmt.Println(queue.Increment(ctx, "{posts}likes:7", 1, func(context.Context) (int64, error) {
			return 40, nil // SELECT likes FROM posts
		}))
	}

	working, stop := context.WithCancel(ctx)
	defer stop()
	check(queue.Work(working, func(_ context.Context, writes []cacheguard.Write[int64]) error {
		for _, write := range writes { // UPDATE posts ... WHERE sequence < write.Sequence
			fmt.Println("flush", write.Key, write.Value)
		}
		stop()
		return nil
	}))
	// Output:
	// 41 <nil>
	// 42 <nil>
	// flush {posts}likes:7 42
}

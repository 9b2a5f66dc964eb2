// Package cacheguard is a typed read-through cache on go-redis, for servers that have the
// Cacheguard module.
//
//	products, err := cacheguard.New[Product](rdb, 5*time.Minute)
//	...
//	defer products.Close()
//	product, err := products.Fetch(ctx, "product:42", loadProduct)
//
// However many goroutines and processes miss a key, one of them loads it, and a row that was read
// before the key's invalidation is never stored as fresh after it.
//
// Start with [New] and [Typed.Fetch], and wrap database transactions in [Transaction]. A [Filter]
// stops lookups of rows that do not exist, and a [Queue] writes to the database behind the cache.
//
// Every command goes through the client that you pass in, so its options and hooks apply. The
// client stays yours to close. Only [WithLocalCache] opens connections of its own.
package cacheguard

// Version is the release of this package.
const Version = "0.3.0"

package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
)

type millis int64

func (m millis) duration() time.Duration { return time.Duration(m) * time.Millisecond }

type clientOptions struct {
	Topology, Master, Name string
	Username, Password     string
	Ports                  []int
	Protocol, Database     int
	Prefix                 string `json:"key_prefix"`
	Resend                 bool
	CA                     string `json:"tls_ca"`
	Replicas               bool   `json:"read_from_replicas"`
	Timeout                millis `json:"timeout_ms"`
	PoolSize               int    `json:"pool_size"`
}

func (c clientOptions) connect() (redis.UniversalClient, error) {
	o := &redis.UniversalOptions{
		MasterName: c.Master, ClientName: c.Name, Protocol: c.Protocol, DB: c.Database,
		Username: c.Username, Password: c.Password, PoolSize: c.PoolSize,
		DialTimeout: c.Timeout.duration(), ReadTimeout: c.Timeout.duration(),
	}
	for _, port := range c.Ports {
		o.Addrs = append(o.Addrs, fmt.Sprintf("127.0.0.1:%d", port))
	}
	if c.Resend {
		o.MaxRetries = 3
	}
	if c.CA != "" {
		pem, err := os.ReadFile(c.CA)
		if err != nil {
			return nil, err
		}
		o.TLSConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		o.TLSConfig.RootCAs.AppendCertsFromPEM(pem)
	}
	switch {
	case c.Topology == "cluster":
		o.ReadOnly = c.Replicas
		return redis.NewClusterClient(o.Cluster()), nil
	case c.Topology == "sentinel" && c.Replicas: // ReplicaOnly would make a client that cannot write at all.
		failover := o.Failover()
		failover.RouteRandomly = true
		return redis.NewFailoverClusterClient(failover), nil
	case c.Topology == "sentinel":
		return redis.NewFailoverClient(o.Failover()), nil
	}
	return redis.NewClient(o.Simple()), nil
}

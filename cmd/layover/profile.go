//go:build profile

package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime/pprof"
	"time"
)

// A build with the tag profile writes CPU profiles into the folder LAYOVER_PROFILES, for packaging/profile. Each covers a
// second, since the benchmarks end a gateway with a kill.
func init() {
	go func() {
		for second := 0; ; second++ {
			var profile bytes.Buffer
			if err := pprof.StartCPUProfile(&profile); err != nil {
				log.Fatal(err)
			}
			time.Sleep(time.Second)
			pprof.StopCPUProfile()
			file := filepath.Join(os.Getenv("LAYOVER_PROFILES"), fmt.Sprintf("%d-%d.pprof", os.Getpid(), second))
			if err := os.WriteFile(file, profile.Bytes(), 0o600); err != nil {
				log.Fatal(err)
			}
		}
	}()
}

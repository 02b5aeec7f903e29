package main

import (
	"testing"

	"layover/gateway/gatewaytest"
)

func TestMain(m *testing.M) { gatewaytest.Main(m) }

package page_test

import "testing"

func aStoppedProcessIsNotLive(t *testing.T, _ chromium) { t.Skip("Windows has no SIGSTOP") }

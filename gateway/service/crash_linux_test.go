package service

import (
	"os"
	"os/exec"
	"regexp"
	"testing"

	"layover/packaging"
)

// The unit does not restart after exit code 2, which is also what Go gives a panic by default.
func TestPanicIsNotTakenForABadConfiguration(t *testing.T) {
	if os.Getenv("LAYOVER_TEST_PANIC") != "" {
		go panic("on purpose")
		select {}
	}
	crash := exec.Command("/bin/sh", "-c", `ulimit -c 0; exec "$@"`, "sh", os.Args[0], "-test.run=^"+t.Name()+"$")
	crash.Env = []string{"LAYOVER_TEST_PANIC=1"}
	for _, line := range regexp.MustCompile(`(?m)^Environment=(.*)$`).FindAllStringSubmatch(packaging.SystemdUnit, -1) {
		crash.Env = append(crash.Env, line[1])
	}
	output, _ := crash.CombinedOutput()
	if state := crash.ProcessState; state.Exited() || !regexp.MustCompile(`panic: on purpose`).Match(output) {
		t.Errorf("ended with %v, want death by a signal:\n%s", state, output)
	}
}

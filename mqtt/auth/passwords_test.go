package auth

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/text/encoding/unicode"

	"layover/internal/testrig"
	"layover/internal/testrig/mqtttest"
)

// The reference argon2 program made this from "secret", with Mosquitto 2.1's parameters and lengths.
const argon2Secret = "$argon2id$v=19$m=47104,t=1,p=1$MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWYwMTIzNDU2Nzg5YWJjZGVmMDEyMzQ1Njc4OWFiY2RlZg$0nGWzMjUf6oZ8fu++KVWZ307KBwF+7muwVYQDW8cuHnSmGdMHDscax04wks4UJxdtWjhb6cn4MM+XUREOEBN/Q"

func writeFile(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	testrig.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func wantLogin(t *testing.T, path, user, password string, want error) {
	t.Helper()
	passwords, err := LoadPasswords(path)
	testrig.Must(t, err)
	if err := passwords.Verify(t.Context(), "device", user, []byte(password)); !errors.Is(err, want) {
		t.Errorf("%s with %q: got %v, want %v", user, password, err, want)
	}
}

// savedForms gives a file as various editors would save it.
func savedForms(t *testing.T, text string) map[string]string {
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	testrig.Must(t, err)
	return map[string]string{
		"plain": text, "CRLF": windows, "BOM": "\uFEFF" + windows, "UTF-16": utf16,
		"CR":           strings.ReplaceAll(text, "\n", "\r"),
		"blanks":       strings.ReplaceAll(text, "\n", " \t\n\n  "),
		"no last line": strings.TrimSpace(text),
	}
}

func TestFilesFromMosquittoPasswd(t *testing.T) {
	program, path := mqtttest.Require(t, "mosquitto_passwd"), writeFile(t, "")
	users := []struct{ scheme, name, password string }{
		{"sha512", "old", "pass:word $ with spaces"},
		{"sha512-pbkdf2", "jürgen m", "pässword"},
	}
	for _, user := range users {
		if out, err := exec.Command(program, "-H", user.scheme, "-b", path, user.name, user.password).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	text, err := readText(path)
	testrig.Must(t, err)
	if !strings.Contains(text, ":$6$") || !strings.Contains(text, ":$7$") {
		t.Fatalf("want both schemes, got %s", text)
	}
	for form, saved := range savedForms(t, text+"# a comment: with a colon\n") {
		t.Run(form, func(t *testing.T) {
			path := writeFile(t, saved)
			for _, user := range users {
				wantLogin(t, path, user.name, user.password, nil)
				wantLogin(t, path, user.name, user.password+"x", ErrWrongPassword)
				wantLogin(t, path, user.name, "", ErrWrongPassword)
				wantLogin(t, path, "stranger", user.password, ErrUnknownUser)
			}
		})
	}
}

func TestArgon2(t *testing.T) {
	path := writeFile(t, "pump:"+argon2Secret)
	wantLogin(t, path, "pump", "secret", nil)
	wantLogin(t, path, "pump", "Secret", ErrWrongPassword)
}

func TestEmptyPasswordFileAdmitsNobody(t *testing.T) {
	wantLogin(t, writeFile(t, ""), "", "", ErrUnknownUser)
}

func TestFaultyPasswordLines(t *testing.T) {
	sound, err := newHash([]byte("x"))
	testrig.Must(t, err)
	for line, want := range map[string]string{
		"pump:hunter2":                 "not a $6$",
		"pump:":                        "not a $6$",
		"pump:$2y$10$hunter2":          "not a $6$",
		"hunter2":                      "USER:HASH",
		"m\xfcller:" + sound:           "UTF-8",
		"first:" + sound:               "already on line 1",
		"pump:" + sound[:len(sound)-8]: "cut short",
		"pump:" + argon2Secret[:len(argon2Secret)-3]:                    "cut short",
		"pump:" + strings.Replace(sound, "10000", "0", 1):               "damaged",
		"pump:" + strings.Replace(sound, "10000", "2000000000", 1):      "iterations",
		"pump:" + strings.Replace(argon2Secret, "47104", "40000000", 1): "128 MiB",
		"pump:" + strings.Replace(argon2Secret, "p=1", "p=0", 1):        "damaged",
	} {
		path := writeFile(t, "first:"+sound+"\r\n\r\n"+line)
		_, err := LoadPasswords(path)
		if got := fmt.Sprint(err); !strings.HasPrefix(got, path+":3: ") || !strings.Contains(got, want) {
			t.Errorf("%q: got %v, want line 3 and %q", line, err, want)
		} else if strings.Contains(got, "hunter2") || strings.Contains(got, sound[10:20]) {
			t.Errorf("the error shows a secret: %v", err)
		}
	}
}

func TestOversizeFileIsRefused(t *testing.T) {
	path := writeFile(t, "")
	testrig.Must(t, os.Truncate(path, maxFileSize+1))
	if _, err := LoadPasswords(path); !strings.Contains(fmt.Sprint(err), "larger than") {
		t.Errorf("got %v", err)
	}
}

// slowHashes stands in for hashing that takes a second of a synctest bubble's time. Each password is "right".
type slowHashes struct {
	*Passwords
	mu               sync.Mutex
	running, mostRun int
	calls            []string
}

func newSlowHashes(users, processors int, needsMemory bool) *slowHashes {
	s := &slowHashes{Passwords: &Passwords{byName: map[string]*account{}, checker: &Checker{newHashQueue(processors), newCache(nil)}}}
	for i := range users {
		name := fmt.Sprint("user", i)
		s.byName[name] = &account{id: sha256.Sum256([]byte(name)), hash: hash{want: []byte("right"), needsMemory: needsMemory, derive: func(password []byte) []byte {
			s.mu.Lock()
			s.running++
			s.mostRun, s.calls = max(s.mostRun, s.running), append(s.calls, name)
			s.mu.Unlock()
			time.Sleep(time.Second)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.running--
			return password
		}}}
		s.all = append(s.all, s.byName[name])
	}
	return s
}

func (s *slowHashes) linesLeft() int {
	return s.checker.queue.names.Len() + s.checker.queue.logins.Len()
}

func TestHashingIsBounded(t *testing.T) {
	for _, test := range []struct {
		name                 string
		users                int
		argon2               bool
		wantAtOnce, wantRuns int
	}{
		{"own accounts", 500, false, 3, 500},
		{"own accounts, argon2", 500, true, 1, 500},
		{"one account", 1, false, 1, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newSlowHashes(test.users, 3, test.argon2)
			for range 2 { // the second wave must cost no hash
				var devices sync.WaitGroup
				for i := range 500 {
					devices.Go(func() {
						if err := s.Verify(t.Context(), "device", fmt.Sprint("user", i%test.users), []byte("right")); err != nil {
							t.Error(err)
						}
					})
				}
				devices.Wait()
			}
			if s.mostRun != test.wantAtOnce || len(s.calls) != test.wantRuns || s.linesLeft() != 0 {
				t.Errorf("%s: %d at once, %d in all, %d lines left", test.name, s.mostRun, len(s.calls), s.linesLeft())
			}
		})
	}
}

func TestRefusalsTakeHalfTheProcessorsAndRightPasswordsAll(t *testing.T) {
	const users, processors = 200, 4
	for _, test := range []struct {
		name, password string
		wantShare      float64
	}{{"user", "right", 1}, {"user", "wrong", 0.5}, {"stranger", "right", 0.5}} {
		synctest.Test(t, func(t *testing.T) {
			s, start := newSlowHashes(users, processors, false), time.Now()
			var devices sync.WaitGroup
			for i := range users {
				devices.Go(func() { _ = s.Verify(t.Context(), "device", fmt.Sprint(test.name, i), []byte(test.password)) })
			}
			devices.Wait()
			if share := float64(len(s.calls)) / processors / time.Since(start).Seconds(); math.Abs(share-test.wantShare) > 0.01 {
				t.Errorf("%+v: the hashes took %.2f of the processors' time", test, share)
			}
		})
	}
}

func TestWrongPasswordsUnderOneNameStarveNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSlowHashes(2, 1, false)
		testrig.Must(t, s.Verify(t.Context(), "device", "user0", []byte("right")))
		ctx, cancel := context.WithCancel(t.Context())
		var (
			flood  sync.WaitGroup
			gaveUp atomic.Int32
		)
		for range 500 {
			flood.Go(func() {
				if err := s.Verify(ctx, "flooder", "user0", []byte("wrong")); errors.Is(err, context.Canceled) {
					gaveUp.Add(1)
				} else if !errors.Is(err, ErrWrongPassword) {
					t.Errorf("got %v", err)
				}
			})
		}
		synctest.Wait()
		start := time.Now()
		testrig.Must(t, s.Verify(t.Context(), "device", "user0", []byte("right")))
		testrig.Must(t, s.Verify(t.Context(), "device", "user1", []byte("right")))
		if waited := time.Since(start); waited > 3*time.Second {
			t.Errorf("waited %v, want one other hash, the pause after it, and its own", waited)
		}
		cancel()
		flood.Wait()
		if gaveUp.Load() < 490 || s.linesLeft() != 0 {
			t.Errorf("%d gave up, %d lines left", gaveUp.Load(), s.linesLeft())
		}
	})
}

// A guesser need not wait for refusals: it can send all its guesses at once, and see which is answered first.
func TestARememberedPasswordIsNoQuickerToGuess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSlowHashes(1, 4, false)
		testrig.Must(t, s.Verify(t.Context(), "device", "user0", []byte("right")))
		var guesses sync.WaitGroup
		defer guesses.Wait()
		for range 20 {
			guesses.Go(func() {
				if err := s.Verify(t.Context(), "guesser", "user0", []byte("wrong")); !errors.Is(err, ErrWrongPassword) {
					t.Errorf("got %v", err)
				}
			})
		}
		synctest.Wait()
		start := time.Now()
		testrig.Must(t, s.Verify(t.Context(), "guesser", "user0", []byte("right")))
		if waited := time.Since(start); waited < 20*time.Second {
			t.Errorf("the right guess was known after %v, before the 20 wrong ones had been hashed", waited)
		}
	})
}

func TestUnknownUserCostsWhatARealOneDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSlowHashes(3, 1, false)
		for name := range s.byName {
			testrig.Must(t, s.Verify(t.Context(), "device", name, []byte("right")))
		}
		imitated := map[string]bool{}
		for i := range 50 {
			s.calls = nil
			for _, password := range []string{"right", "wrong"} {
				if err := s.Verify(t.Context(), "device", fmt.Sprint("stranger", i), []byte(password)); !errors.Is(err, ErrUnknownUser) {
					t.Fatalf("got %v", err)
				}
			}
			if len(s.calls) != 2 || s.calls[0] != s.calls[1] {
				t.Fatalf("want the same account's hash each time, got %v", s.calls)
			}
			imitated[s.calls[0]] = true
		}
		if len(imitated) != 3 {
			t.Errorf("strangers only ever look like %v", imitated)
		}
	})
}

func FuzzPasswords(f *testing.F) {
	digest := strings.Repeat("A", 86) + "=="
	f.Add("a:$6$AAAA$" + digest + "\r\n#\n b : $7$101$AAAA$" + digest)
	f.Add("c:" + argon2Secret)
	f.Fuzz(func(t *testing.T, text string) {
		passwords, err := parsePasswords("file", text)
		if err != nil {
			if fault, ok := errors.AsType[*FileError](err); !ok || fault.Line < 1 {
				t.Fatalf("an error with no line: %v", err)
			}
			return
		}
		for user := range passwords.byName {
			without, found := replaceEntry(text, user, "")
			rest, err := parsePasswords("file", without)
			if !found || err != nil || rest.Len() != passwords.Len()-1 || rest.byName[user] != nil {
				t.Fatalf("deleting %q left %q (%v)", user, without, err)
			}
		}
	})
}

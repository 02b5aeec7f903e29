package printable

import "testing"

func TestClip(t *testing.T) {
	for text, want := range map[string]string{"": "", "four": "four", "fives": "five...", "café": "caf...", "éé!": "éé..."} {
		if got := Clip(text, 4); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

package route

import "testing"

var (
	half     = Thinning{Deadband: new(0.5)}
	byFields = Thinning{Deadbands: map[string]float64{"rpm": 50, "oil.bar": 0.1, "state": 0, "cells.1": 1}}
	byState  = Thinning{OnChange: true, ChangeFields: []string{"state"}}
)

func TestWhichPayloadsAreSimilar(t *testing.T) {
	for _, test := range []struct {
		thinning   Thinning
		last, next string
		want       bool
	}{
		{half, "20", "20.5", true},
		{half, "20", "19.49", false},
		{half, "+007", " 7.2\r\n", true},
		{half, "1e3", "1000.1", true},
		{Thinning{Deadband: new(0.1)}, "20", "20.1", true},
		{half, "9007199254740992", "9007199254740993", false},
		{half, "20", "unavailable", false},
		{half, "NaN", "NaN", false},
		{half, "on", "on", false},
		{half, `{"a":"on"}`, `{"a":"on"}`, false},
		{half, "", "", false},
		{half, "20", "20 21", false},
		{half, `{"c":1,"in":[2,{"u":"V"}]}`, `{ "in": [2.5, {"u":"V"}], "c": 0.5 }`, true},
		{half, `{"c":1,"u":"C"}`, `{"c":1,"u":"F"}`, false},
		{half, `{"c":1,"u":{}}`, `{"c":1,"u":[]}`, false},
		{half, `{"c":1,"u":null}`, `{"c":1,"u":{}}`, false},
		{half, `{"c":1}`, `{"c":1,"d":1}`, false},
		{half, `{"c":1}`, `{"c":1}x`, false},
		{half, "{\"c\":1,\"u\":\"\xfe\"}", "{\"c\":1,\"u\":\"\xff\"}", false},
		{half, `{"c":1,"ts":1}`, `{"c":1,"ts":2}`, false},

		{byFields, `{"rpm":900,"ts":1}`, `{"rpm":950,"ts":2,"note":"x"}`, true},
		{byFields, `{"rpm":900}`, `{"rpm":951}`, false},
		{byFields, `{"rpm":900}`, `{"rpm":900,"state":null}`, false},
		{byFields, `{"rpm":"n/a"}`, `{"rpm":"n/a"}`, false},
		{byFields, `{"other":1}`, `{"other":1}`, false},
		{byFields, "900", "900", false},
		{byFields, `{"oil":{"bar":3}}`, `{"oil.bar":3.1}`, true},
		{byFields, `{"oil":{"bar":3}}`, `{"oil":{"bar":3.2}}`, false},
		{byFields, `{"cells":[1,2]}`, `{"cells":[9,3]}`, true},
		{byFields, `{"state":"on","ts":1}`, `{"state":"on","ts":2}`, true},

		{byState, `{"state":{"on":true},"ts":1}`, `{"state":{"on":true},"ts":2}`, true},
		{byState, `{"state":1}`, `{"state":1.0}`, true},
		{byState, `{"state":"on"}`, `{"state":"off"}`, false},
	} {
		if got := newComparison(&test.thinning).Similar([]byte(test.last), []byte(test.next)); got != test.want {
			t.Errorf("%q after %q, comparing %q: got %v", test.next, test.last, test.thinning.Fields(), got)
		}
	}
}

func FuzzComparison(f *testing.F) {
	f.Add([]byte(`{"rpm":1,"oil":{"bar":[2]},"cells":[1,null]}`), []byte("+5"))
	f.Fuzz(func(t *testing.T, a, b []byte) {
		for _, thinning := range []Thinning{half, byFields, byState} {
			c := newComparison(&thinning)
			if similar := c.Similar(a, b); similar != c.Similar(b, a) || similar && !c.Similar(a, a) {
				t.Fatalf("comparing %q: the order matters, or a payload is like another and not like itself", thinning.Fields())
			}
		}
	})
}

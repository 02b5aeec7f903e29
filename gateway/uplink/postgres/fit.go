package postgres

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"layover/gateway/uplink"
	"layover/internal/problem"
)

// unfit is an error about the table or the rights to it, with the statements that mend it. It unwraps to an uplink.Fault.
type unfit struct {
	fault      string
	statements []string
}

func (u *unfit) sql() string { return strings.Join(u.statements, "; ") + ";" }

func (u *unfit) Error() string {
	if len(u.statements) == 0 {
		return u.fault
	}
	return u.fault + ". Run: " + u.sql()
}

func (u *unfit) Unwrap() error {
	return &uplink.Fault{Code: problem.UpstreamTable, Err: errors.New(u.Error())}
}

// checkFit checks that the table can store each message exactly once and durably, and sets t.key. Otherwise it returns an
// *unfit that says what is wrong.
func (t *table) checkFit(tags []string) error {
	if !t.IsTable {
		return &unfit{fault: t.Name + " is not a table"}
	}
	for _, name := range t.PartitionedBy {
		if !isKeyColumn(name) && !slices.Contains(tags, name) {
			return &unfit{fault: fmt.Sprintf(
				"%s is partitioned by %s, so no index can keep repeats out. Partition it by time, topic or a tag", t.Name, quote(name))}
		}
	}
	at := slices.IndexFunc(t.Indexes, func(i index) bool { return t.isKey(i, tags) })
	var faults, statements []string
	if changes := t.columnChanges(tags); len(changes) > 0 {
		faults = append(faults, "lacks columns that layover needs")
		statements = append(statements, "ALTER TABLE "+t.Name+" "+strings.Join(changes, ", "))
	}
	if at < 0 {
		faults = append(faults, "has no unique index against repeats")
		statements = append(statements, t.keyStatements()...)
	}
	if len(t.Unlogged) > 0 {
		faults = append(faults, "is unlogged")
		for _, name := range t.Unlogged {
			statements = append(statements, "ALTER TABLE "+name+" SET LOGGED")
		}
	}
	if len(faults) > 0 {
		return &unfit{t.Name + " " + strings.Join(faults, ", and "), statements}
	}
	t.key = t.Indexes[at]
	return t.checkRights(tags)
}

func (t *table) columnChanges(tags []string) (changes []string) {
	for _, own := range ownColumns {
		switch found := t.Columns[own.name]; {
		case !t.has(own.name) && !own.optional:
			changes = append(changes, "ADD "+own.name+" "+own.types[0])
		case found.Generated && !own.optional:
			changes = append(changes, "ALTER "+own.name+" DROP EXPRESSION")
		case t.writes(own.name) && !slices.Contains(own.types, found.Type):
			changes = append(changes, fmt.Sprintf("ALTER %s TYPE %s USING %s", own.name, own.types[0], conversion(own, found.Type)))
		}
	}
	for _, name := range tags {
		if !t.has(name) {
			changes = append(changes, "ADD "+quote(name)+" text")
		}
	}
	return changes
}

// conversion is the expression that carries a column's rows over to its proper type.
func conversion(own ownColumn, from string) string {
	switch {
	case own.name == "payload":
		return "convert_to(payload::text, 'UTF8')" // a cast would read backslashes as escapes
	case own.name == "value" && !slices.Contains(textTypes, from):
		return "to_jsonb(value)"
	}
	return own.name + "::" + own.types[0]
}

// isKeyColumn reports whether one of layover's own columns is the same in every repeat, and never null.
func isKeyColumn(name string) bool {
	return name == "hash" || name == "time" || name == "topic" || name == "id"
}

// isKey reports whether an index can serve as the key: every repeat of a message conflicts under it, and no two different
// messages do.
func (t *table) isKey(i index, tags []string) bool {
	return i.Plain && slices.Contains(i.Columns, "hash") && !slices.ContainsFunc(i.Columns, func(name string) bool {
		return !isKeyColumn(name) && (!slices.Contains(tags, name) || !t.Columns[name].NotNull)
	})
}

// keyStatements gives the statements that create a key. PostgreSQL requires a unique index to include the columns that the
// table is partitioned by.
func (t *table) keyStatements() (statements []string) {
	columns := []string{"time", "hash"}
	for _, name := range t.PartitionedBy {
		if !slices.Contains(columns, name) {
			columns = append(columns, name)
		}
		if !isKeyColumn(name) && !t.Columns[name].NotNull {
			statements = append(statements, "ALTER TABLE "+t.Name+" ALTER "+quote(name)+" SET NOT NULL")
		}
	}
	return append(statements, "CREATE UNIQUE INDEX ON "+t.Name+" ("+columnList(columns...)+")")
}

func (t *table) checkRights(tags []string) error {
	for _, name := range slices.Concat(reservedNames(), tags) {
		if t.writes(name) && !t.Columns[name].MayInsert {
			return &unfit{"the role may not insert into " + t.Name, []string{"GRANT INSERT ON " + t.Name + " TO " + t.Role}}
		}
	}
	if rival := t.rivalIndex(); rival != "" && !t.namesKey() {
		return &unfit{"the role cannot tell a repeat from a conflict with " + rival, []string{
			fmt.Sprintf("GRANT SELECT (%s) ON %s TO %s", columnList(t.key.Columns...), t.Name, t.Role),
		}}
	}
	return nil
}

// namesKey reports whether the insert's ON CONFLICT clause names the key's columns. If it does, a conflict with any other
// index is an error and not a silent loss. Naming the columns needs the right to read them, and under row security a policy
// for reading too.
func (t *table) namesKey() bool {
	unreadable := slices.ContainsFunc(t.key.Columns, func(name string) bool { return !t.Columns[name].MaySelect })
	return !unreadable && (!t.RowSecurity || t.rivalIndex() != "")
}

// rivalIndex names an index under which two different messages could conflict, if there is one.
func (t *table) rivalIndex() string {
	for _, i := range t.Indexes {
		differs := slices.ContainsFunc(i.Columns, func(name string) bool { return name == "hash" || t.Columns[name].Serial })
		if !differs {
			return i.Name
		}
	}
	return ""
}

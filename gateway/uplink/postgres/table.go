package postgres

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"layover/gateway/uplink"
	"layover/internal/problem"
)

//go:embed describe.sql
var describeQuery string

// table is what describe.sql finds. The server has quoted the names of roles, schemas, tables, indexes and types, but not
// those of columns.
type table struct {
	ReadOnly, Standby, Fsync bool
	Encoding                 string
	// Schema is where a table is made if its name has none.
	Role, Schema string

	// Name is empty if there is no such table.
	Name                 string
	IsTable, RowSecurity bool
	// Unlogged lists the table or those of its partitions that a crash would empty.
	Unlogged      []string
	PartitionedBy []string
	Columns       map[string]column
	// Indexes are those with which a new row can conflict.
	Indexes []index

	// key is the index that keeps repeats out, once the table has been found fit.
	key index
}

type column struct {
	Type                       string
	NotNull, Generated, Serial bool
	MayInsert, MaySelect       bool
}

type index struct {
	Name    string
	Columns []string
	// Plain says that it is unique, valid and not deferred, and covers all rows and no expressions.
	Plain bool
}

func (t *table) has(name string) bool {
	_, found := t.Columns[name]
	return found
}

// writes reports whether a column is there to be filled in.
func (t *table) writes(name string) bool { return t.has(name) && !t.Columns[name].Generated }

// takes reports whether each tag has a column that the role may insert into, or that the server generates.
func (t *table) takes(tags []string) bool {
	return !slices.ContainsFunc(tags, func(name string) bool { return !t.Columns[name].MayInsert && !t.Columns[name].Generated })
}

// quoteTable quotes the table setting.
func quoteTable(setting string) string {
	if schema, name, found := strings.Cut(setting, "."); found {
		return quote(schema) + "." + quote(name)
	}
	return quote(setting)
}

func (c *connection) describe(ctx context.Context, setting string) (*table, error) {
	result := c.ExecParams(ctx, describeQuery, [][]byte{[]byte(quoteTable(setting))}, nil, nil, nil).Read()
	if result.Err != nil {
		return nil, result.Err
	}
	t := new(table)
	if len(result.Rows) != 1 || len(result.Rows[0]) != 1 || json.Unmarshal(result.Rows[0][0], t) != nil {
		return nil, &uplink.Fault{Code: problem.UpstreamRefusing, Err: errNotPostgres}
	}
	switch {
	case t.Standby:
		return nil, &uplink.Fault{Code: problem.UpstreamReadOnly, Err: errors.New("the server is a standby")}
	case t.ReadOnly:
		return nil, &uplink.Fault{Code: problem.UpstreamReadOnly, Err: errors.New("the database is read-only: default_transaction_read_only is on")}
	}
	return t, nil
}

// prepareTable makes the table if it is missing, or else the columns for the tags, and checks that it is fit. It also gives
// the statement that it ran, if any. Any other change to a table is left to its owner.
func (c *connection) prepareTable(ctx context.Context, setting string, tags []string) (t *table, ran string, err error) {
	if t, err = c.describe(ctx, setting); err != nil {
		return nil, "", err
	}
	missing := slices.DeleteFunc(slices.Clone(tags), t.has)
	switch {
	case t.Name == "":
		ran = createStatement(setting, tags)
		err = t.explainCreate(setting, c.write(ctx, "", ran, nil))
	case len(missing) > 0 && t.IsTable:
		ran = t.addStatement(missing)
		if err = c.write(ctx, "", ran, nil); noRights.has(err) {
			return t, "", t.checkFit(tags) // which tells the owner what to add
		}
	default:
		return t, "", t.checkFit(tags)
	}
	if err == nil {
		t, err = c.describe(ctx, setting)
	}
	if err != nil {
		return nil, "", err
	}
	return t, ran, t.checkFit(tags)
}

func createStatement(setting string, tags []string) string {
	var columns []string
	for _, own := range ownColumns {
		definition := own.name + " " + own.types[0]
		if !own.nullable {
			definition += " NOT NULL"
		}
		columns = append(columns, definition)
	}
	for _, name := range tags {
		columns = append(columns, quote(name)+" text")
	}
	// With the time first, new rows go to the end of the index, and it serves queries for a period too.
	return fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (%s, PRIMARY KEY (time, hash))", quoteTable(setting), strings.Join(columns, ", "))
}

func (t *table) addStatement(tags []string) string {
	var additions []string
	for _, name := range tags {
		additions = append(additions, "ADD IF NOT EXISTS "+quote(name)+" text")
	}
	return "ALTER TABLE " + t.Name + " " + strings.Join(additions, ", ")
}

// explainCreate turns the result of making the table into what the user has to do, if anything.
func (t *table) explainCreate(setting string, err error) error {
	schema := t.Schema
	if given, _, found := strings.Cut(setting, "."); found {
		schema = quote(given)
	}
	switch answer, _ := errors.AsType[*pgconn.PgError](err); {
	case alreadyMade.has(err):
		return nil
	case noRights.has(err):
		return &unfit{"there is no table " + setting + ", and the role may not make it", []string{
			fmt.Sprintf("GRANT CREATE ON SCHEMA %s TO %s", schema, t.Role),
		}}
	case changedTable.has(err):
		return &unfit{fault: "the table " + setting + " cannot be made: " + answer.Message}
	}
	return err
}

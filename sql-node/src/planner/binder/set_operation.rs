//! UNION, INTERSECT and EXCEPT.
//!
//! Only UNION ALL is an operator. INTERSECT and EXCEPT are semi and anti joins in which NULL equals
//! NULL. For their ALL forms, each side first numbers the copies of each row.

use copra_compute::operators::{Frame, JoinKind, SortKey, WindowCall, WindowFunction};
use copra_compute::{DataType, ErrorCode, Expr, Result, SqlError};

use super::query::Tail;
use super::{Binder, Field, Relation};
use crate::parser::ast::{QueryBody, SetOperation, SetOperator};
use crate::planner::logical::{ColumnId, Join, Node, Op, Window};
use crate::session::ResultColumn;

impl Binder<'_> {
    pub(super) fn set_operations(
        &mut self,
        first: &QueryBody,
        rest: &[SetOperation],
    ) -> Result<Relation> {
        let mut operands = vec![self.body(first, Tail::default())?];
        for operation in rest {
            operands.push(self.body(&operation.operand, Tail::default())?);
        }
        // Every operand takes the final types first, as that decides which rows are equal.
        let types = common_types(&operands)?;
        let operands = operands
            .into_iter()
            .map(|operand| self.coerce(operand, &types))
            .collect::<Result<Vec<_>>>()?;
        let mut operands = operands.into_iter();
        let mut united: Vec<Relation> = operands.next().into_iter().collect();
        for (position, (operation, operand)) in rest.iter().zip(operands).enumerate() {
            if operation.operator != SetOperator::Union {
                let left = self.union_all(united)?;
                united = vec![self.compare_sets(left, operand, operation)?];
                continue;
            }
            united.push(operand);
            // A later UNION DISTINCT of the same run removes these duplicates as well.
            let mut run =
                rest[position + 1..].iter().take_while(|next| next.operator == SetOperator::Union);
            if !operation.all && run.all(|next| next.all) {
                united = vec![without_duplicates(self.union_all(united)?)];
            }
        }
        self.union_all(united)
    }

    pub(super) fn union_all(&mut self, mut operands: Vec<Relation>) -> Result<Relation> {
        if operands.len() == 1 {
            return Ok(operands.remove(0));
        }
        let types = common_types(&operands)?;
        let fields = self.fields_like(&operands[0].fields, &types);
        let (mut inputs, mut sources) = (Vec::new(), Vec::new());
        for operand in operands {
            let operand = self.coerce(operand, &types)?;
            sources.push(ids(&operand.fields));
            inputs.push(operand.node);
        }
        Ok(Relation {
            node: Node { op: Op::Union { columns: ids(&fields), sources }, inputs },
            fields,
        })
    }

    /// New columns with the names of `fields`.
    pub(super) fn fields_like(&mut self, fields: &[Field], types: &[DataType]) -> Vec<Field> {
        fields
            .iter()
            .zip(types)
            .map(|(field, ty)| self.field(field.column.name.clone(), ty.clone()))
            .collect()
    }

    pub(super) fn coerce(&mut self, relation: Relation, types: &[DataType]) -> Result<Relation> {
        if relation.fields.len() != types.len() {
            return Err(different_widths());
        }
        let (mut items, mut fields) = (Vec::new(), Vec::new());
        for (field, ty) in relation.fields.into_iter().zip(types) {
            let expr = field.expr().coerce(ty)?;
            let id =
                if field.column.data_type == *ty { field.id } else { self.columns.add(ty.clone()) };
            items.push((id, expr));
            fields
                .push(Field { id, column: ResultColumn::computed(field.column.name, ty.clone()) });
        }
        Ok(Relation { node: relation.node.then(Op::Project(items)), fields })
    }

    fn compare_sets(
        &mut self,
        left: Relation,
        right: Relation,
        operation: &SetOperation,
    ) -> Result<Relation> {
        let width = left.fields.len();
        let (mut left, right) = match operation.all {
            true => (self.number_copies(left)?, self.number_copies(right)?),
            false => (without_duplicates(left), right),
        };
        let pairs = left.fields.iter().zip(&right.fields);
        let conditions = pairs
            .map(|(left, right)| Expr::call("nulleq", vec![left.expr(), right.expr()]))
            .collect::<Result<_>>()?;
        let kind = if operation.operator == SetOperator::Intersect {
            JoinKind::Semi
        } else {
            JoinKind::Anti
        };
        left.fields.truncate(width);
        Ok(Relation {
            node: left.node.join(right.node, Join::new(kind, conditions)),
            fields: left.fields,
        })
    }

    /// Adds a column that tells equal rows apart.
    fn number_copies(&mut self, relation: Relation) -> Result<Relation> {
        let Relation { node, mut fields } = relation;
        let call = WindowCall::new(WindowFunction::RowNumber, Vec::new(), Frame::default())?;
        let number = self.field(String::new(), call.result_type());
        let partition_by: Vec<Expr> = fields.iter().map(Field::expr).collect();
        let keys = partition_by
            .iter()
            .map(|expr| SortKey { expr: expr.clone(), descending: false })
            .collect();
        let window = Window { partition_by, order_by: Vec::new(), calls: vec![(number.id, call)] };
        fields.push(number);
        Ok(Relation { node: node.then(Op::Sort(keys)).then(Op::Window(window)), fields })
    }
}

pub(super) fn ids(fields: &[Field]) -> Vec<ColumnId> {
    fields.iter().map(|field| field.id).collect()
}

fn without_duplicates(relation: Relation) -> Relation {
    let keys = relation.fields.iter().map(|field| (field.id, field.expr())).collect();
    Relation { node: relation.node.then(Op::Aggregate { keys, calls: Vec::new() }), ..relation }
}

fn common_types(operands: &[Relation]) -> Result<Vec<DataType>> {
    let width = operands[0].fields.len();
    super::check_length(width)?;
    if operands.iter().any(|operand| operand.fields.len() != width) {
        return Err(different_widths());
    }
    let column = |position: usize| {
        operands
            .iter()
            .map(|operand| &operand.fields[position].column.data_type)
            .collect::<Vec<_>>()
    };
    (0..width).map(|position| DataType::common(&column(position))).collect()
}

pub(super) fn different_widths() -> SqlError {
    SqlError::new(
        ErrorCode::WrongNumberOfColumnsInSelect,
        "The used SELECT statements have a different number of columns",
    )
}

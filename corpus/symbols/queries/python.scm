; The capture names are described in docs/architecture.md.
(function_definition name: (identifier) @name) @definition.function
(class_definition name: (identifier) @name) @definition.class
(lambda) @scope

(module (expression_statement
  (assignment left: (identifier) @name right: (_) @value) @definition.variable))
(class_definition body: (block (expression_statement
  (assignment left: (identifier) @name right: (_)? @value) @definition.variable)))

(parameters [(identifier) (list_splat_pattern) (dictionary_splat_pattern)] @parameter)
(typed_parameter . (_) @parameter)
(default_parameter name: (_) @parameter value: (_) @default)
(typed_default_parameter name: (_) @parameter value: (_) @default)

(class_definition superclasses: (argument_list (expression) @base))
(decorated_definition (decorator (expression) @decorator) definition: (_) @decorated)
(function_definition body: (block . (expression_statement . [(string) (concatenated_string)] @doc .)))
(class_definition body: (block . (expression_statement . [(string) (concatenated_string)] @doc .)))

(raise_statement) @raise
(call function: (_) @call)

(assignment left: (_) @binding)
(augmented_assignment left: (_) @binding)
(for_statement left: (_) @binding)
(for_in_clause left: (_) @binding)
(named_expression name: (_) @binding)
(as_pattern_target) @binding
(lambda_parameters) @binding

(import_from_statement module_name: (_) @import.module) @import.statement
(import_from_statement name: (dotted_name) @import.name)
(import_from_statement name: (aliased_import name: (_) @import.name alias: (_) @import.alias))
(wildcard_import) @import.name

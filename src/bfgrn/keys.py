"""Every AnnData key that the package writes."""

# obs: the key columns of the input under fixed names, whatever the user called them
TIME = "bfgrn_time"
SERIES = "bfgrn_series"
CELL = "bfgrn_cell"
GIVEN_LABEL = "bfgrn_given_label"
CONDITION = "bfgrn_condition"
KNOCKOUT = "bfgrn_knockout"
PERTURBATION = "bfgrn_perturbation"
GROUP = "bfgrn_group"
GIVEN_SPLIT = "bfgrn_given_split"

# obs and uns: each row's sum before `data.genes` cut the matrix, and how many genes it covers
LIBRARY_SIZE = "bfgrn_library_size"
GENES_READ = "bfgrn_genes_read"

# obs, obsm and layers of predictions
LABEL = "bfgrn_label"
SPLIT = "bfgrn_split"
PROBABILITIES = "bfgrn_probabilities"
NOISE_FREE = "bfgrn_noise_free"
IMPUTED = "bfgrn_imputed"
CONFIDENCE = "bfgrn_confidence"
UNFAMILIAR = "bfgrn_unfamiliar"
PATHWAY_ACTIVITY = "bfgrn_pathway_activity"
TRANSFORMED = "bfgrn_transformed"  # forecasts and flows on the model's scale, where X is on the user's
START_TIME = "bfgrn_start_time"  # of the row that a forecast or a flow started from
START_ROW = "bfgrn_start_row"  # its name
LOG_DENSITY = "bfgrn_log_density"
# uns of predictions: the names of the columns of PROBABILITIES and of PATHWAY_ACTIVITY
CLASSES = "bfgrn_classes"
PATHWAYS = "bfgrn_pathways"

# uns of simulated data
TRUE_PARAMETERS = "true_parameters"

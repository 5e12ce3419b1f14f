"""The API's defaults. The command line shows them in its help, so this must stay quick to import."""

# Listening. Times are in seconds.
HOP = 0.1
THRESHOLD = 0.4
HOLD = 0.0
COOLDOWN = 2.0
PCM_RATE = 16_000
PCM_CHANNELS = 1
BENCH_SECONDS = 2.0

# Scanning.
CACHE_GIGABYTES = 2.0
REVIEW_PORT = 8418

# The service and its fleet.
HOST = "127.0.0.1"
PORT = 8417
TOPIC_PREFIX = "edgecil"
GROUP = "default"
ANSWER_TIMEOUT = 120.0
SOAK = 10.0

# Training.
BACKBONE = "tc-resnet8"
WIDTH = 1.0
WINDOW = 3.0
EPOCHS = 50
FEWEST_BATCHES = 200
MOST_BATCHES = 2_000
BATCH_SIZE = 32
VALIDATION_SHARE = 0.15
SEED = 0
EXTEND_METHOD = "head"
ADAPT_BATCHES = 200
ADAPT_RATE = 0.01
MAX_LOSS = 2.0
CLASS_ORDERS = 3
CLASSES_A_STEP = 1
DEMO_FOLDER = "edgecil-demo"

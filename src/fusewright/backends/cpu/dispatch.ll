; The built-in function through which Python calls every program. It checks the arguments, makes the results, and
; runs the entry without the GIL. A name with a dollar is a layout or a constant that `dispatch.py` fills in.

%Plan = type {
  ptr,           ; 0 the entry
  ptr,           ; 1 the Python function that makes host calls
  ptr,           ; 2 the constants
  i64,           ; 3 the arena's bytes
  ptr,           ; 4 the table and arena of an earlier call, or null
  i64,           ; 5 parameters
  i64,           ; 6 results
  i64,           ; 7 whether the one result is returned without a tuple
  [0 x %Leaf]    ; 8 parameters, then results
}
%Leaf = type {
  ptr,  ; 0 dtype
  i64,  ; 1 rank
  ptr,  ; 2 dims
  i64,  ; 3 the flags that a parameter needs
  i64   ; 4 the leaf whose array it is: its own number, or that of a donated parameter
}

@PyArray_Type = external global i8
@_Py_NotImplementedStruct = external global i8
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyErr_NoMemory()
declare i32 @PyErr_CheckSignals()
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @malloc(i64)
declare void @free(ptr)
declare i32 @clock_gettime(i32, ptr)
declare i32 @pthread_key_create(ptr, ptr)
declare ptr @pthread_getspecific(i64)
declare i32 @pthread_setspecific(i64, ptr)

@running = internal global i64 0  ; the key under which a thread keeps the table of the program that it is in
@two.integers = private constant [3 x i8] c"LK\00"

define void @set_up() {
  call i32 @pthread_key_create(ptr @running, ptr null)
  call void @reset_pool()
  ret void
}

; Returns NotImplemented if the arguments are not exactly the plan's arrays.
define ptr @dispatch(ptr %self, ptr %args, i64 %given) {
entry:
  %plan = call ptr @data(ptr %self)
  %parameters.at = getelementptr %Plan, ptr %plan, i32 0, i32 5
  %parameters = load i64, ptr %parameters.at
  %results.at = getelementptr %Plan, ptr %plan, i32 0, i32 6
  %results = load i64, ptr %results.at
  %fit = call i1 @all_fit(ptr %plan, ptr %args, i64 %given, i64 %parameters)
  br i1 %fit, label %allocate, label %refuse
refuse:
  call void @Py_IncRef(ptr @_Py_NotImplementedStruct)
  ret ptr @_Py_NotImplementedStruct
allocate:
  ; The GIL guards the spare block, which holds the table and then the arena.
  %spare.at = getelementptr %Plan, ptr %plan, i32 0, i32 4
  %spare = load ptr, ptr %spare.at
  store ptr null, ptr %spare.at
  %leaves = add i64 %parameters, %results
  %slots = add i64 %leaves, $BUFFERS
  %has.spare = icmp ne ptr %spare, null
  br i1 %has.spare, label %fill, label %new
new:
  %arena.bytes.at = getelementptr %Plan, ptr %plan, i32 0, i32 3
  %arena.bytes = load i64, ptr %arena.bytes.at
  %table.bytes = mul i64 %slots, 8
  %both = add i64 %arena.bytes, %table.bytes
  %padded = add i64 %both, 64
  %fresh = call ptr @malloc(i64 %padded)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %no.memory, label %fill
no.memory:
  %error = call ptr @PyErr_NoMemory()
  ret ptr null
fill:
  %table = phi ptr [%spare, %allocate], [%fresh, %new]
  %tuple = call ptr @fill_buffers(ptr %plan, ptr %table, ptr %args, i64 %parameters, i64 %results)
  %unmade = icmp eq ptr %tuple, null
  br i1 %unmade, label %finish, label %run
run:
  %status = call i32 @run(ptr %plan, ptr %table, i64 %slots)
  %is.lent = icmp eq i32 %status, $LENT
  br i1 %is.lent, label %abandon, label %finish
abandon:
  call void @Py_IncRef(ptr %self)
  call void @keep_all(ptr %args, i64 %given)
  ret ptr null
finish:
  %outcome = phi i32 [-1, %fill], [%status, %run]
  %other = load ptr, ptr %spare.at
  store ptr %table, ptr %spare.at
  call void @free(ptr %other)
  %bare.at = getelementptr %Plan, ptr %plan, i32 0, i32 7
  %bare = load i64, ptr %bare.at
  %is.done = icmp eq i32 %outcome, 0
  br i1 %is.done, label %succeeded, label %raised
raised:
  call void @Py_DecRef(ptr %tuple)
  ret ptr null
succeeded:
  %is.bare = icmp ne i64 %bare, 0
  br i1 %is.bare, label %unwrap, label %whole
unwrap:
  %only = call ptr @PyTuple_GetItem(ptr %tuple, i64 0)
  call void @Py_IncRef(ptr %only)
  call void @Py_DecRef(ptr %tuple)
  ret ptr %only
whole:
  ret ptr %tuple
}

define internal void @keep_all(ptr %objects, i64 %count) {
entry:
  br label %next
next:
  %n = phi i64 [0, %entry], [%following, %keep]
  %is.end = icmp eq i64 %n, %count
  br i1 %is.end, label %done, label %keep
keep:
  %object.at = getelementptr ptr, ptr %objects, i64 %n
  %object = load ptr, ptr %object.at
  call void @Py_IncRef(ptr %object)
  %following = add i64 %n, 1
  br label %next
done:
  ret void
}

define internal ptr @data(ptr %array) {
  %at = getelementptr i8, ptr %array, i64 $DATA
  %data = load ptr, ptr %at
  ret ptr %data
}

define internal i1 @all_fit(ptr %plan, ptr %args, i64 %given, i64 %parameters) {
entry:
  %same.count = icmp eq i64 %given, %parameters
  br i1 %same.count, label %next, label %no
next:
  %n = phi i64 [0, %entry], [%following, %dim]
  %is.end = icmp eq i64 %n, %parameters
  br i1 %is.end, label %yes, label %type
type:
  %following = add i64 %n, 1
  %arg.at = getelementptr ptr, ptr %args, i64 %n
  %arg = load ptr, ptr %arg.at
  %type.at = getelementptr i8, ptr %arg, i64 $TYPE
  %its.type = load ptr, ptr %type.at
  %is.array = icmp eq ptr %its.type, @PyArray_Type
  br i1 %is.array, label %header, label %no
header:
  %leaf.at = getelementptr %Plan, ptr %plan, i32 0, i32 8, i64 %n
  %leaf = load %Leaf, ptr %leaf.at
  %dtype = extractvalue %Leaf %leaf, 0
  %rank = extractvalue %Leaf %leaf, 1
  %dims = extractvalue %Leaf %leaf, 2
  %flags = extractvalue %Leaf %leaf, 3
  %dtype.at = getelementptr i8, ptr %arg, i64 $DTYPE
  %its.dtype = load ptr, ptr %dtype.at
  %rank.at = getelementptr i8, ptr %arg, i64 $RANK
  %its.rank.32 = load i32, ptr %rank.at
  %its.rank = zext i32 %its.rank.32 to i64
  %dims.at = getelementptr i8, ptr %arg, i64 $DIMS
  %its.dims = load ptr, ptr %dims.at
  %flags.at = getelementptr i8, ptr %arg, i64 $FLAGS
  %its.flags.32 = load i32, ptr %flags.at
  %its.flags = zext i32 %its.flags.32 to i64
  %has = and i64 %its.flags, %flags
  %same.dtype = icmp eq ptr %its.dtype, %dtype
  %same.rank = icmp eq i64 %its.rank, %rank
  %has.flags = icmp eq i64 %has, %flags
  %same.kind = and i1 %same.dtype, %same.rank
  %fits = and i1 %same.kind, %has.flags
  br i1 %fits, label %dim, label %no
dim:
  %axis = phi i64 [0, %header], [%next.axis, %size]
  %is.last = icmp eq i64 %axis, %rank
  br i1 %is.last, label %next, label %size
size:
  %next.axis = add i64 %axis, 1
  %size.at = getelementptr i64, ptr %dims, i64 %axis
  %wanted = load i64, ptr %size.at
  %its.size.at = getelementptr i64, ptr %its.dims, i64 %axis
  %its.size = load i64, ptr %its.size.at
  %same.size = icmp eq i64 %its.size, %wanted
  br i1 %same.size, label %dim, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; Puts the data of each argument and result in the table. Returns the results as a tuple, or null with an exception.
define internal ptr @fill_buffers(ptr %plan, ptr %table, ptr %args, i64 %parameters, i64 %results) {
entry:
  %buffers = getelementptr ptr, ptr %table, i64 $BUFFERS
  %leaves = add i64 %parameters, %results
  %tuple = call ptr @PyTuple_New(i64 %results)
  %no.tuple = icmp eq ptr %tuple, null
  br i1 %no.tuple, label %done, label %next
next:
  %n = phi i64 [0, %entry], [%following, %note]
  %is.end = icmp eq i64 %n, %leaves
  br i1 %is.end, label %done, label %leaf
leaf:
  %is.parameter = icmp ult i64 %n, %parameters
  br i1 %is.parameter, label %parameter, label %result
parameter:
  %arg.at = getelementptr ptr, ptr %args, i64 %n
  %arg = load ptr, ptr %arg.at
  br label %note
result:
  %wanted.at = getelementptr %Plan, ptr %plan, i32 0, i32 8, i64 %n
  %wanted = load %Leaf, ptr %wanted.at
  %source = extractvalue %Leaf %wanted, 4
  %is.own = icmp eq i64 %source, %n
  br i1 %is.own, label %make, label %reuse
reuse:
  %donated.at = getelementptr ptr, ptr %args, i64 %source
  %donated = load ptr, ptr %donated.at
  call void @Py_IncRef(ptr %donated)
  br label %keep
make:
  %dtype = extractvalue %Leaf %wanted, 0
  %rank = extractvalue %Leaf %wanted, 1
  %dims = extractvalue %Leaf %wanted, 2
  %rank.32 = trunc i64 %rank to i32
  call void @Py_IncRef(ptr %dtype)
  %made = call ptr @PyArray_NewFromDescr(ptr @PyArray_Type, ptr %dtype, i32 %rank.32, ptr %dims, ptr null, ptr null, i32 0, ptr null)
  %unmade = icmp eq ptr %made, null
  br i1 %unmade, label %failed, label %keep
keep:
  %kept = phi ptr [%donated, %reuse], [%made, %make]
  %position = sub i64 %n, %parameters
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %position, ptr %kept)
  br label %note
note:
  %array = phi ptr [%arg, %parameter], [%kept, %keep]
  %data = call ptr @data(ptr %array)
  %slot = getelementptr ptr, ptr %buffers, i64 %n
  store ptr %data, ptr %slot
  %following = add i64 %n, 1
  br label %next
failed:
  call void @Py_DecRef(ptr %tuple)
  ret ptr null
done:
  ret ptr %tuple
}

define internal i32 @run(ptr %plan, ptr %table, i64 %slots) {
  %entry = load ptr, ptr %plan
  %callback.at = getelementptr %Plan, ptr %plan, i32 0, i32 1
  %callback = load ptr, ptr %callback.at
  %constants.at = getelementptr %Plan, ptr %plan, i32 0, i32 2
  %constants = load ptr, ptr %constants.at
  %table.end = getelementptr ptr, ptr %table, i64 %slots
  %beyond = getelementptr i8, ptr %table.end, i64 63
  %arena = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 -64)
  %share.slot = getelementptr ptr, ptr %table, i64 $SHARE
  store ptr @share, ptr %share.slot
  %poll.slot = getelementptr ptr, ptr %table, i64 $POLL
  store ptr @poll, ptr %poll.slot
  %call.slot = getelementptr ptr, ptr %table, i64 $CALL_HOST
  store ptr @call_host, ptr %call.slot
  %callback.slot = getelementptr ptr, ptr %table, i64 $CALLBACK
  store ptr %callback, ptr %callback.slot
  %arena.slot = getelementptr ptr, ptr %table, i64 $ARENA
  store ptr %arena, ptr %arena.slot
  %constants.slot = getelementptr ptr, ptr %table, i64 $CONSTANTS
  store ptr %constants, ptr %constants.slot
  %last.slot = getelementptr ptr, ptr %table, i64 $LAST_POLL
  store i64 0, ptr %last.slot
  %state = call ptr @PyEval_SaveThread()
  %state.slot = getelementptr ptr, ptr %table, i64 $THREAD_STATE
  store ptr %state, ptr %state.slot
  %key = load i64, ptr @running
  %outer = call ptr @pthread_getspecific(i64 %key)
  call i32 @pthread_setspecific(i64 %key, ptr %table)
  %status = call i32 %entry(ptr %table)
  call i32 @pthread_setspecific(i64 %key, ptr %outer)
  call void @PyEval_RestoreThread(ptr %state)
  ret i32 %status
}

; Returns -1 if Python raised. A ctypes callback would not do: it swallows what is raised as its function begins, which
; is where a Ctrl-C that came during native code is raised.
define internal i32 @call_host(i64 %number, ptr %pointers) {
  %key = load i64, ptr @running
  %table = call ptr @pthread_getspecific(i64 %key)
  %callback.slot = getelementptr ptr, ptr %table, i64 $CALLBACK
  %callback = load ptr, ptr %callback.slot
  %state.slot = getelementptr ptr, ptr %table, i64 $THREAD_STATE
  %state = load ptr, ptr %state.slot
  call void @PyEval_RestoreThread(ptr %state)
  %returned = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %callback, ptr @two.integers, i64 %number, ptr %pointers)
  call void @Py_DecRef(ptr %returned)
  call ptr @PyEval_SaveThread()
  %raised = icmp eq ptr %returned, null
  %status = sext i1 %raised to i32
  ret i32 %status
}

; Lets Python handle its signals, and returns -1 if a handler raised. Taking the GIL can be slow, so this goes by the
; clock: at most once in 50 ms.
define internal i32 @poll(ptr %table) {
entry:
  %time = alloca {i64, i64}
  call i32 @clock_gettime(i32 $CLOCK, ptr %time)
  %parts = load {i64, i64}, ptr %time
  %seconds = extractvalue {i64, i64} %parts, 0
  %fraction = extractvalue {i64, i64} %parts, 1
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  %last.slot = getelementptr ptr, ptr %table, i64 $LAST_POLL
  %last = load i64, ptr %last.slot
  %elapsed = sub i64 %now, %last
  %is.due = icmp ugt i64 %elapsed, 50000000
  br i1 %is.due, label %due, label %go.on
due:
  store i64 %now, ptr %last.slot
  %is.first = icmp eq i64 %last, 0
  br i1 %is.first, label %go.on, label %ask
ask:
  %state.slot = getelementptr ptr, ptr %table, i64 $THREAD_STATE
  %state = load ptr, ptr %state.slot
  call void @PyEval_RestoreThread(ptr %state)
  %status = call i32 @PyErr_CheckSignals()
  call ptr @PyEval_SaveThread()
  ret i32 %status
go.on:
  ret i32 0
}

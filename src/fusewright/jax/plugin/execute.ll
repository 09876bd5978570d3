; Runs a program, with the help of the functions in `entries.ll`.

define ptr @LoadedExecutable_Execute(ptr %args) nounwind {
entry:
  %lists = call ptr @get(ptr %args, i64 32)
  %buffers = load ptr, ptr %lists
  %count = call i64 @number(ptr %args, i64 48)
  %state = call i32 @enter()
  %all.live = call i1 @borrow_all(ptr %buffers, i64 %count)
  br i1 %all.live, label %run, label %done
run:
  %results = call ptr @run(ptr %args, ptr %buffers, i64 %count)
  %raised = icmp eq ptr %results, null
  br i1 %raised, label %failed, label %deliver
failed:
  ; An error would become a JaxRuntimeError, which leaves the user's `try` before Python looks for what is pending.
  ; So an interrupted call succeeds, with deleted results that KeyboardInterrupt keeps anyone from seeing.
  %failure = call ptr @failure()
  %is.interrupted = icmp eq ptr %failure, @interrupted
  br i1 %is.interrupted, label %deliver, label %done
deliver:
  call void @deliver(ptr %args, ptr %results)
  call void @Py_DecRef(ptr %results)
  br label %done
done:
  %error = phi ptr [@deleted, %entry], [%failure, %failed], [null, %deliver]
  call void @give_back_all(ptr %buffers, i64 %count)
  call void @PyGILState_Release(i32 %state)
  ret ptr %error
}

define internal i1 @borrow_all(ptr %buffers, i64 %count) nounwind {
entry:
  br label %test
test:
  %n = phi i64 [0, %entry], [%next, %one]
  %all.live = phi i1 [true, %entry], [%so.far, %one]
  %is.end = icmp eq i64 %n, %count
  br i1 %is.end, label %done, label %one
one:
  %buffer = call ptr @item(ptr %buffers, i64 %n)
  %is.live = call i1 @borrow(ptr %buffer)
  %so.far = and i1 %all.live, %is.live
  %next = add i64 %n, 1
  br label %test
done:
  ret i1 %all.live
}

define internal void @give_back_all(ptr %buffers, i64 %count) nounwind {
entry:
  br label %test
test:
  %n = phi i64 [0, %entry], [%next, %one]
  %is.end = icmp eq i64 %n, %count
  br i1 %is.end, label %done, label %one
one:
  %buffer = call ptr @item(ptr %buffers, i64 %n)
  call void @give_back(ptr %buffer)
  %next = add i64 %n, 1
  br label %test
done:
  ret void
}

; Returns an array or a tuple of them, or null with an exception.
define internal ptr @run(ptr %args, ptr %buffers, i64 %count) nounwind {
entry:
  %loaded = call ptr @handle(ptr %args)
  %options = call ptr @get(ptr %args, i64 24)
  %arrays = call ptr @PyTuple_New(i64 %count)
  %no.tuple = icmp eq ptr %arrays, null
  br i1 %no.tuple, label %done, label %test
test:
  %n = phi i64 [0, %entry], [%next, %keep]
  %is.end = icmp eq i64 %n, %count
  br i1 %is.end, label %call, label %one
one:
  %buffer = call ptr @item(ptr %buffers, i64 %n)
  %array = call ptr @argument(ptr %loaded, ptr %options, ptr %buffer, i64 %n)
  %no.array = icmp eq ptr %array, null
  br i1 %no.array, label %done, label %keep
keep:
  call i32 @PyTuple_SetItem(ptr %arrays, i64 %n, ptr %array)
  %next = add i64 %n, 1
  br label %test
call:
  %function = call ptr @get(ptr %loaded, i64 $Loaded_function)
  %returned = call ptr @PyObject_CallObject(ptr %function, ptr %arrays)
  br label %done
done:
  %results = phi ptr [null, %entry], [null, %one], [%returned, %call]
  call void @Py_DecRef(ptr %arrays)
  ret ptr %results
}

; A new reference to what the program gets for a buffer. A donated buffer is deleted, unless something else is borrowing
; it: a NumPy view, another thread, or another argument. Then, as on JAX's CPU platform, the program overwrites a copy.
define internal ptr @argument(ptr %loaded, ptr %options, ptr %buffer, i64 %n) nounwind {
entry:
  %array = call ptr @get(ptr %buffer, i64 $Buffer_array)
  %flags = call ptr @get(ptr %loaded, i64 $Loaded_is_donated)
  %known = call i64 @count(ptr %loaded, i64 $Loaded_is_donated)
  %is.known = icmp ult i64 %n, %known
  br i1 %is.known, label %ask, label %itself
ask:
  %flag.at = getelementptr i8, ptr %flags, i64 %n
  %flag = load i8, ptr %flag.at
  %is.donated = trunc i8 %flag to i1
  br i1 %is.donated, label %donated, label %itself
donated:
  %is.withheld = call i1 @is_withheld(ptr %options, i64 %n)
  br i1 %is.withheld, label %copy, label %take
take:
  %holds.at = call ptr @holds(ptr %buffer)
  %outcome = cmpxchg ptr %holds.at, i64 3, i64 2 seq_cst seq_cst
  %is.taken = extractvalue {i64, i1} %outcome, 1
  br i1 %is.taken, label %itself, label %copy
copy:
  %copied = call ptr @PyArray_NewCopy(ptr %array, i32 0)
  ret ptr %copied
itself:
  call void @Py_IncRef(ptr %array)
  ret ptr %array
}

; Whether the argument is among the call's `non_donatable_input_indices`.
define internal i1 @is_withheld(ptr %options, i64 %position) nounwind {
entry:
  %positions = call ptr @get(ptr %options, i64 56)
  %count = call i64 @count(ptr %options, i64 56)
  br label %test
test:
  %n = phi i64 [0, %entry], [%next, %one]
  %remains = icmp ne i64 %n, %count
  br i1 %remains, label %one, label %done
one:
  %at = getelementptr i64, ptr %positions, i64 %n
  %listed = load i64, ptr %at
  %next = add i64 %n, 1
  %is.same = icmp eq i64 %listed, %position
  br i1 %is.same, label %done, label %test
done:
  ret i1 %remains
}

; Makes a buffer of each result, or deleted ones if `results` is null.
define internal void @deliver(ptr %args, ptr %results) nounwind {
entry:
  %loaded = call ptr @handle(ptr %args)
  %models = call ptr @get(ptr %loaded, i64 $Loaded_results)
  %count = call i64 @count(ptr %loaded, i64 $Loaded_results)
  %lists = call ptr @get(ptr %args, i64 56)
  %buffers = load ptr, ptr %lists
  %events = call ptr @get(ptr %args, i64 64)
  %wants.event = icmp ne ptr %events, null
  br i1 %wants.event, label %event, label %test
event:
  store ptr @only, ptr %events
  br label %test
test:
  %n = phi i64 [0, %entry], [0, %event], [%next, %one]
  %is.end = icmp eq i64 %n, %count
  br i1 %is.end, label %done, label %one
one:
  %model = getelementptr [$BUFFER_BYTES x i8], ptr %models, i64 %n
  %memory = call ptr @get(ptr %model, i64 $Buffer_memory)
  %array = call ptr @result(ptr %results, i64 %n)
  call void @Py_IncRef(ptr %array)
  %buffer = call ptr @new_buffer_like(ptr %model, ptr %memory, ptr %array)
  %at = getelementptr ptr, ptr %buffers, i64 %n
  store ptr %buffer, ptr %at
  %next = add i64 %n, 1
  br label %test
done:
  ret void
}

define internal ptr @result(ptr %results, i64 %n) nounwind {
entry:
  %is.none = icmp eq ptr %results, null
  br i1 %is.none, label %whole, label %look
look:
  %type = call ptr @get(ptr %results, i64 $TYPE)
  %is.array = icmp eq ptr %type, @PyArray_Type
  br i1 %is.array, label %whole, label %part
whole:
  ret ptr %results
part:
  %array = call ptr @PyTuple_GetItem(ptr %results, i64 %n)
  ret ptr %array
}
